// fp8mm.h takes matrices with one row stride, and Python has arrays [..., cols] with many. This walks arrays
// that share their leading dimensions in as few runs of evenly spaced rows as it can: nearly always one.
#pragma once

#include <initializer_list>

#include "bindings/array.hpp"
#include "bindings/operands.hpp"

namespace fp8mm::bindings {

enum class Walk {
  kRows,      // Any leading dimensions may form a run.
  kMatrices,  // Each matrix of the last two dimensions is a run.
  kBatch,     // [batch, rows, cols] is one run, with a batch stride.
};

inline Walk walk_for(const Scale& scale) { return scale.by_matrix ? Walk::kMatrices : Walk::kRows; }

// Views an array of three dimensions as a batch of matrices.
fp8mm_matrix as_batch(const Array& array);

class Runs {
 public:
  // The first array gives the shape. Any other may be null.
  using Arrays = std::initializer_list<const Array*>;
  Runs(Arrays arrays, Walk walk = Walk::kRows);

  int64_t count() const { return count_; }
  int64_t rows() const { return rows_; }

  // Run number `run` of an array that the constructor was given.
  fp8mm_matrix matrix(const Array& array, int64_t run) const;
  fp8mm_scale scale(const Scale& scale, int64_t run) const;

 private:
  // Neighbouring dimensions that one stride, that of `axis`, spans in every array.
  struct Group {
    int axis;
    int64_t size;
  };

  Walk walk_;
  Group outer_[kMaxRank];
  int outer_count_ = 0;
  int row_axis_ = -1;
  int64_t rows_ = 1;
  int64_t count_ = 1;
};

// Checks for arrays of several runs, which the core never sees whole. The last two throw unless they can rule
// an overlap out.
bool are_one_array(const Array& one, const Array& other);
void expect_no_self_overlap(const Array& out);
void expect_apart(const Array& out, const Array& input);

}  // namespace fp8mm::bindings

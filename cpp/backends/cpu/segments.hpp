// A call as single products: one for each matrix of a batch, or for each run of rows within a group.
#pragma once

#include <vector>

#include "backends/cpu/range.hpp"
#include "core/problem.hpp"

namespace fp8mm::cpu {

struct Segment {
  int64_t matrix;  // The matrix's index in the batch.
  Range rows;      // The rows of a, a_scale and d.
};

class Segments {
 public:
  // Reads each group size once, so not even a size that changes during the call can lead outside the m rows.
  // Groups are cut to `most_rows`, which keeps one large group from setting the size of all tasks.
  explicit Segments(const Gemm& gemm, int most_rows = FP8MM_WHOLE);

  int64_t count() const { return has_sizes() ? static_cast<int64_t>(groups_.size()) : gemm_.batch; }
  Segment operator[](int64_t i) const { return has_sizes() ? groups_[i] : Segment{i, all_of(gemm_.m)}; }

  // The rows of the longest segment.
  int64_t longest() const { return longest_; }
  // The rows past the last consecutive group.
  Range rest() const { return rest_; }

 private:
  bool has_sizes() const { return gemm_.routing.sizes.type != 0; }

  const Gemm& gemm_;
  std::vector<Segment> groups_;
  int64_t longest_;
  Range rest_{};
};

// The call with every array moved on to this matrix of its batch.
Gemm nth_matrix(Gemm gemm, int64_t matrix);

}  // namespace fp8mm::cpu

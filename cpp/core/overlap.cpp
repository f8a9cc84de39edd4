// To tell whether two arrays share a byte, count a byte of one array up from its lowest address and a byte of
// the other down from its highest. They are the same byte when the two offsets add up to the distance between
// those ends. Each offset is a sum of strides times indices, so the question is whether a few bounded
// multiples can make a given total.
#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "core/errors.hpp"

namespace fp8mm {
namespace {

// Any multiple of `step`, from 0 to `most` times it.
struct Term {
  int64_t step, most;
};

constexpr int kMaxTerms = 7;

// An array's three dimensions, in bytes.
struct Terms {
  explicit Terms(const Operand& array) {
    const int64_t bytes = bytes_of(array.matrix.type);
    batch = {std::abs(array.matrix.batch_stride) * bytes, array.shape.batch - 1};
    rows = {std::abs(array.matrix.row_stride) * bytes, array.shape.rows - 1};
    cols = {std::abs(array.matrix.col_stride) * bytes, array.shape.cols - 1};
  }

  Term batch, rows, cols;
};

class Sums {
 public:
  explicit Sums(std::array<Term, kMaxTerms> terms) {
    std::ranges::sort(terms, {}, &Term::step);
    for (const Term& term : terms) {
      if (term.step > 0 && term.most > 0) add(term);
    }
  }

  // Whether the terms can add up to `total`. Also true once the search has run out of tries.
  bool include(int64_t total) { return include(total, count_); }
  bool gave_up() const { return tries_left_ < 0; }

 private:
  // A term that continues the one before without a gap joins it. Slices of one array thus come to two terms.
  void add(const Term& term) {
    Term* last = count_ ? &terms_[count_ - 1] : nullptr;
    if (last && term.step % last->step == 0 && term.step / last->step <= last->most + 1) {
      last->most += term.step / last->step * term.most;
    } else {
      terms_[count_++] = term;
    }
  }

  // Whether the `count` terms with the smallest steps can add up to `total`.
  bool include(int64_t total, int count) {
    if (count == 0) return total == 0;
    const auto [step, most] = terms_[count - 1];
    int64_t rest = 0, divisor = step;
    for (int i = 0; i < count - 1; ++i) {
      rest += terms_[i].step * terms_[i].most;
      divisor = std::gcd(divisor, terms_[i].step);
    }
    if (total % divisor != 0) return false;
    for (int64_t times = std::min(most, total / step); times >= 0 && total - times * step <= rest; --times) {
      if (--tries_left_ < 0 || include(total - times * step, count - 1)) return true;
    }
    return false;
  }

  std::array<Term, kMaxTerms> terms_{};
  int count_ = 0;
  int tries_left_ = 1 << 22;  // Only arrays that interleave with unrelated strides need more than a few.
};

bool matrix_overlaps_itself(const Operand& array) {
  const int64_t rows = array.shape.rows, cols = array.shape.cols;
  const int64_t down = std::abs(array.matrix.row_stride), across = std::abs(array.matrix.col_stride);
  if (across == 0 || (down == 0 && rows > 1)) return true;
  if (rows == 1 || down > (cols - 1) * across) return false;
  // The shortest move that returns to the same element is across / divisor rows and down / divisor columns.
  const int64_t divisor = std::gcd(down, across);
  return across / divisor < rows && down / divisor < cols;
}

// Whether one or more steps along the batch can be undone by steps either way along the rows and columns.
bool matrices_overlap(const Operand& array) {
  if (array.shape.batch == 1) return false;
  const auto [batch, rows, cols] = Terms(array);
  const int64_t total = rows.step * rows.most + cols.step * cols.most - batch.step;
  if (total < 0) return false;
  Sums sums({{{batch.step, batch.most - 1}, {rows.step, 2 * rows.most}, {cols.step, 2 * cols.most}}});
  const bool found = sums.include(total);
  if (sums.gave_up()) {
    fail_unsupported("the matrices of the output ", array.name,
                     " interleave too finely to rule out an overlap; give each memory of its own");
  }
  return found;
}

bool have_one_layout(const Operand& one, const Operand& other) {
  const Matrix &left = one.matrix, &right = other.matrix;
  return one.shape == other.shape && left.type == right.type && left.row_stride == right.row_stride &&
         left.col_stride == right.col_stride && left.batch_stride == right.batch_stride;
}

}  // namespace

void check_no_self_overlap(const Operand& output) {
  if (matrix_overlaps_itself(output) || matrices_overlap(output)) {
    fail_invalid("the output ", output.name, " overlaps itself: it is ",
                 describe_layout(output.matrix, output.shape), "; give each element a place of its own");
  }
}

void check_elements_apart(const Placed& placed_output, const Placed& placed_other) {
  const Operand &output = *placed_output.array, &other = *placed_other.array;
  const bool may_coincide = other.access == Access::kReadOrOutput && output.matrix.type != FP8MM_UINT8;
  if (may_coincide && placed_output.begin == placed_other.begin && have_one_layout(output, other)) return;
  const Terms first(output), second(other);
  const Term within{1, bytes_of(output.matrix.type) - 1 + bytes_of(other.matrix.type) - 1};
  Sums sums({within, first.batch, first.rows, first.cols, second.batch, second.rows, second.cols});
  if (!sums.include(static_cast<int64_t>(placed_other.end - 1 - placed_output.begin))) return;
  if (sums.gave_up()) {
    fail_unsupported("the output ", output.name, " interleaves with ", other.name,
                     " too finely to rule out an overlap; give it memory of its own");
  }
  fail_invalid("the output ", output.name, " overlaps ", other.name, "; give it memory of its own",
               may_coincide ? ", or pass the very same array" : "");
}

}  // namespace fp8mm

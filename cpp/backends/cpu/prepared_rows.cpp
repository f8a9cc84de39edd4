#include "backends/cpu/prepared_rows.hpp"

#include "backends/cpu/row_tasks.hpp"

namespace fp8mm::cpu {

float PreparedRows::norm_factor(int64_t row) const {
  double squares = 0;
  for (int64_t col = 0; col < cols_; col += kPiece) {
    alignas(kCacheLine) float values[kPiece];
    const Range piece = part_of(all_of(cols_), col, kPiece);
    read_floats(kernels_, row_of(x_, row), piece, values);
    squares += kernels_.sum_squares(values, padded(piece));
  }
  return 1 / std::sqrt(static_cast<float>(squares) / static_cast<float>(cols_) + norm_.eps);
}

void PreparedRows::tabulate_norm(int64_t rows, int threads, std::vector<float>& factors) {
  if (!norm_.present || cols_ == 0) return;
  factors.resize(rows);
  for_each_cell(rows, 1, cols_, threads, [&](int64_t row, int64_t) { factors[row] = norm_factor(row); });
  factors_ = factors.data();
}

void PreparedRows::read_gradient(int64_t row, Range cols, float* values) const {
  const int64_t half = cols_ / 2;
  // A piece may begin among the gates and end among the ups.
  for (int64_t col = cols.first; col < cols.end();) {
    const bool of_ups = col >= half;
    const int count = (of_ups ? cols.end() : std::min(cols.end(), half)) - col;
    const Range part{of_ups ? col - half : col, count};
    alignas(kCacheLine) float gates[kPiece], ups[kPiece], gradients[kPiece];
    read_floats(kernels_, row_of(x_, row), part, gates);
    read_floats(kernels_, row_of(x_, row), {half + part.first, count}, ups);
    read_floats(kernels_, row_of(*gradient_, row), part, gradients);
    kernels_.swiglu_gradient(gates, ups, gradients, of_ups, padded(part));
    std::copy_n(gates, count, values + (col - cols.first));
    col += count;
  }
  std::fill(values + cols.count, values + padded(cols), 0.0f);
}

void PreparedRows::read(int64_t row, Range cols, float* values) {
  if (gradient_) return read_gradient(row, cols, values);
  const Vector x = row_of(x_, row);
  read_floats(kernels_, x, cols, values);
  alignas(kCacheLine) float others[kPiece];
  if (norm_.present) {
    if (row != latest_row_) latest_row_ = row, latest_factor_ = factors_ ? factors_[row] : norm_factor(row);
    if (norm_.weight.type) read_floats(kernels_, row_of(norm_.weight, 0), cols, others);
    kernels_.normalize(values, padded(cols), latest_factor_, norm_.weight.type ? others : nullptr);
  } else if (activation_ != FP8MM_NO_ACTIVATION) {
    if (is_gated(activation_)) read_floats(kernels_, x, {cols_ + cols.first, cols.count}, others);
    kernels_.finish(activation_, values, others, nullptr, padded(cols));
  }
  std::fill(values + cols.count, values + padded(cols), 0.0f);
}

}  // namespace fp8mm::cpu

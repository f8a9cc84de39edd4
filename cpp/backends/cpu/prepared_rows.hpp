// Reads rows of floats through a norm or an activation.
#pragma once

#include <vector>

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

// It remembers the norm's factor for the latest row, so each thread needs its own copy.
class PreparedRows {
 public:
  // `cols` counts the columns after the activation.
  PreparedRows(const RowKernels& kernels, const Matrix& x, int64_t cols, const Norm& norm,
               fp8mm_activation activation)
      : kernels_(kernels), x_(x), cols_(cols), norm_(norm), activation_(activation) {}

  // From now on, read() gives the gradient of x, from `gradient`, which is that of swiglu(x). `cols` then
  // counts the columns of x.
  void differentiate(const Matrix& gradient) { gradient_ = &gradient; }

  // For a caller that keeps returning to rows: works out each row's norm just once, into `factors`.
  void tabulate_norm(int64_t rows, int threads, std::vector<float>& factors);

  // `values` gets padded(cols) floats, which end in zeros.
  void read(int64_t row, Range cols, float* values);

 private:
  float norm_factor(int64_t row) const;
  void read_gradient(int64_t row, Range cols, float* values) const;

  const RowKernels& kernels_;
  const Matrix& x_;
  const int64_t cols_;
  const Norm& norm_;
  const fp8mm_activation activation_;
  const Matrix* gradient_ = nullptr;
  const float* factors_ = nullptr;
  int64_t latest_row_ = -1;
  float latest_factor_ = 0;
};

}  // namespace fp8mm::cpu

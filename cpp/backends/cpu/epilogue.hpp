// From a task's sums to d.
#pragma once

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

// Column-major sums are read in squares of this size, so their buffer is padded to it in both dimensions.
inline constexpr int kSumsSquare = 4;

// One of the strides is 1. Row-major sums are padded to kStep columns, and are overwritten.
struct Sums {
  float* data;
  int64_t row_stride, col_stride;
  float* ups = nullptr;  // Under a gate, `data` holds the gates' sums, and this the ups'.
};

// The first of the sums is for d(rows.first, cols.first). `a_scales` has one for each of the rows.
void write_output(const Gemm& gemm, const RowKernels& kernels, Range rows, Range cols, const float* a_scales,
                  Sums sums);

// Applies the activation and the residual to padded(cols) values, in place, and writes them to a row of d.
void finish_piece(const RowKernels& kernels, const Epilogue& epilogue, float* values, const float* ups,
                  const Matrix& d, int64_t row, Range cols);

}  // namespace fp8mm::cpu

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
};

// The first of the sums is for d(rows.first, cols.first).
void write_output(const Gemm& gemm, const RowKernels& kernels, Range rows, Range cols, Sums sums);

void write_zeros(const Gemm& gemm, const RowKernels& kernels, Range rows);

}  // namespace fp8mm::cpu

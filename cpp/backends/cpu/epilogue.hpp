// From a task's sums to d.
#pragma once

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

// Sums are read in squares of this size, so their buffer is padded to it in both dimensions.
inline constexpr int kSumsSquare = 4;

// The sum for d(rows.first + row, cols.first + col) is sums[col * sums_stride + row].
void write_output(const Gemm& gemm, const RowKernels& kernels, Range rows, Range cols, const float* sums,
                  int64_t sums_stride);

}  // namespace fp8mm::cpu

// Reading the scales of any block shape.
#pragma once

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

// If they do, a GEMM scales its partial sums, and not the finished ones.
inline bool scales_change_along_k(const Gemm& gemm) {
  return gemm.a_scale.block_cols != FP8MM_WHOLE || gemm.b_scale.block_cols != FP8MM_WHOLE;
}

float scale_at(const RowKernels& kernels, const Scale& scale, int64_t row, int64_t col);

// The scale at one column for each of up to kPiece rows. `values` gets padded(rows) floats.
void read_scales(const RowKernels& kernels, const Scale& scale, Range rows, int64_t col, float* values);

// Calls body(run, its scale) for each run of the row's columns that shares a scale.
template <class Body>
void for_each_run(const RowKernels& kernels, const Scale& scale, int64_t row, Range cols, Body body) {
  while (cols.count > 0) {
    const Range run = within_block(cols, scale.block_cols);
    body(run, scale_at(kernels, scale, row, run.first));
    cols = part_of(cols, run.count, cols.count);
  }
}

}  // namespace fp8mm::cpu

// When blocks split k, each part's sums go to scratch, and a second kernel adds them in order and finishes d.
// A kernel takes its part from the grid's y, and writes it to that matrix of d.
#pragma once

#include "backends/gpu/runtime.hpp"
#include "backends/gpu/tiling.hpp"

namespace fp8mm::hip::xdl {

// What the first kernel computes: a float32 matrix of m by n for each part, with only the scales that vary
// along k.
inline Gemm problem_of_parts(Gemm gemm) {
  const int64_t stride = round_up(gemm.n, 4);
  gemm.d = {gemm.scratch, FP8MM_FLOAT32, stride, 1, gemm.m * stride};
  gemm.epilogue = {};
  if (!gpu::scales_vary_along_k(gemm)) gemm.a_scale = gemm.b_scale = {};
  return gemm;
}

inline size_t bytes_of_parts(const Gemm& gemm, int parts) {
  return parts > 1 ? parts * problem_of_parts(gemm).d.batch_stride * sizeof(float) : 0;
}

Status add_parts(const Gemm& gemm, int parts, const Device& device, void* stream);
Status load_add_parts();

}  // namespace fp8mm::hip::xdl

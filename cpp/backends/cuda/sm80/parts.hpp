// When blocks split k, each part's sums go to scratch, in the order of b_row_of(). A second kernel adds them
// in order and finishes d.
#pragma once

#include "backends/gpu/runtime.hpp"

namespace fp8mm::cuda::sm80 {

// The second kernel's tile has a packet for each thread, and fewer scales than threads.
inline constexpr int kPartRows = 16, kPartCols = 64;

// Rows hold whole packets.
constexpr int64_t part_row_stride(const Gemm& gemm) { return round_up(gemm.n, 8); }

FP8MM_HOST_DEVICE inline float* part_sums(const Gemm& gemm, int part, int64_t row) {
  return static_cast<float*>(gemm.scratch) + (part * gemm.m + row) * part_row_stride(gemm);
}

constexpr size_t scratch_for_parts(const Gemm& gemm, int parts) {
  return parts > 1 ? parts * gemm.m * part_row_stride(gemm) * sizeof(float) : 0;
}

Status add_parts(const Gemm& gemm, int parts, const Device& device, void* stream);
Status load_add_parts();

}  // namespace fp8mm::cuda::sm80

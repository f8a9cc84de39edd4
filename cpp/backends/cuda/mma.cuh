// A warp's tensor-core instructions. With g = lane / 4 and t = lane % 4, a lane holds the sums at (g, 2t),
// (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1) of a tile of 16 by 8. The tensor cores truncate as they add,
// so callers keep each chain short, and add its result to their own float32 sums.
#pragma once

#include <cstdint>

#include "fp8mm.h"

namespace fp8mm::cuda {

inline constexpr int kMmaRows = 16, kMmaCols = 8, kMmaSums = 4;

// Loads four 8 by 8 matrices of 16-bit elements. Lane i points at row i % 8 of matrix i / 8.
__device__ inline void load_matrices(uint32_t (&parts)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}

#define FP8MM_MMA(shape, types)                                                       \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." types                        \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// Adds 16 products to each sum.
template <bool BFloat16>
__device__ void mma_16_bits(float (&sums)[kMmaSums], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (BFloat16) {
    FP8MM_MMA("m16n8k16", "bf16.bf16");
  } else {
    FP8MM_MMA("m16n8k16", "f16.f16");
  }
}

// Adds 32 products to each sum. It needs Ada or later, and a is e4m3.
template <fp8mm_type BFormat>
__device__ void mma_fp8(float (&sums)[kMmaSums], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (BFormat == FP8MM_E4M3) {
    FP8MM_MMA("m16n8k32", "e4m3.e4m3");
  } else {
    FP8MM_MMA("m16n8k32", "e4m3.e5m2");
  }
}
#undef FP8MM_MMA

// The bits of a float32 that TF32 keeps.
inline constexpr uint32_t kTf32Mask = 0xFFFFE000;

// Adds 8 products to each sum. A lane gives a at (g, k) and (g + 8, k), and b at (k, g), for k = t and t + 4.
__device__ inline void mma_tf32(float (&sums)[kMmaSums], float2 a0, float2 a1, float b0, float b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a0.x)), "r"(__float_as_uint(a0.y)), "r"(__float_as_uint(a1.x)),
        "r"(__float_as_uint(a1.y)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}

}  // namespace fp8mm::cuda

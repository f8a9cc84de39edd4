// A warp's sums over its bundles. The tensor cores take b as their taller operand, in TF32, which holds every
// FP8, bfloat16 and float16 value exactly, and a float32 as the sum of three TF32 values.
#pragma once

#include <cuda_fp8.h>

#include "backends/cuda/selective/gather.cuh"

namespace fp8mm::cuda::selective {

// The value of every code.
struct Tables {
  float a[kCodes], b[kCodes];
};

inline constexpr int kRowFours = kTileN / 4;

// A row's sums in fours. They are swizzled by the row, which avoids bank conflicts.
template <int Rows>
struct Partials {
  float4 fours[Rows][kRowFours];

  __device__ float4& at(int row, int four) { return fours[row][four ^ row / 2 % 4]; }
};

// A lane's run of b gives two rows to each of eight instructions.
template <int Rows, class Bits>
class Sums {
 public:
  // With E4m3, the hardware decodes b.
  template <bool E4m3>
  __device__ void add(const Gemm& gemm, const Gatherer<Rows, Bits>& gatherer, int bundle,
                      const Stage<Rows>& stage, const Tables& tables) {
    Parts a;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const Run bits = gatherer.a_bits(bundle, stage, octet);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        float rest = decode_a(bits.words[i], gemm.a.type, tables);
#pragma unroll
        for (int part = 0; part < kParts; ++part) a[octet][part][i] = kParts == 1 ? rest : take_part(rest);
      }
    }
    multiply<E4m3>(stage, a, tables);
  }

  __device__ void store(Partials<Rows>& partials, int rows) const {
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      const int octet = i / 2, odd = i % 2, row = octet * kMmaCols + lane_index() % 4 * 2 + odd;
      if (row >= rows) continue;
#pragma unroll
      for (int j = 0; j < kPairs; j += 2) {
        const float *low = sums_[octet][j], *high = sums_[octet][j + 1];
        partials.at(row, lane_index() / 4 * 4 + j / 2) = {low[odd], low[2 + odd], high[odd], high[2 + odd]};
      }
    }
  }

 private:
  static constexpr int kOctets = Rows / kMmaCols, kPairs = kRunBytes / 2, kParts = sizeof(Bits) == 4 ? 3 : 1;

  using Parts = float[kOctets][kParts][kQuad];

  __device__ static float decode_a(uint32_t bits, fp8mm_type type, const Tables& tables) {
    if constexpr (sizeof(Bits) == 1) return tables.a[bits % kCodes];
    if constexpr (sizeof(Bits) == 2)
      return type == FP8MM_FLOAT16 ? to_float(bits, FP8MM_FLOAT16) : to_float(bits, FP8MM_BFLOAT16);
    return from_bits(bits);
  }

  __device__ static float take_part(float& rest) {
    const float part = from_bits(rest == rest ? to_bits(rest) & kTf32Mask : kFloatNan);
    rest = is_finite(rest) ? rest - part : 0.0f;
    return part;
  }

  template <bool E4m3>
  __device__ static float2 decode_pair(const Run& run, int pair, const float* table) {
    if constexpr (E4m3) {
      return __half22float2(__nv_cvt_fp8x2_to_halfraw2(run.words[pair / 2] >> pair % 2 * 16, __NV_E4M3));
    } else {
      return {table[run[2 * pair]], table[run[2 * pair + 1]]};
    }
  }

  template <bool E4m3>
  __device__ void multiply(const Stage<Rows>& stage, const Parts& a, const Tables& tables) {
    // An infinity in b may meet only the first part of a float32: the other parts may be zero, and would give
    // NaN.
    const auto for_part = [](float2 b, int part) {
      return E4m3 || part == 0 ? b : float2{is_finite(b.x) ? b.x : 0.0f, is_finite(b.y) ? b.y : 0.0f};
    };
    Run runs[kQuad];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) runs[i] = Gatherer<Rows, Bits>::b_run(stage, i);
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      float2 b[kQuad];
#pragma unroll
      for (int i = 0; i < kQuad; ++i) b[i] = decode_pair<E4m3>(runs[i], pair, tables.b);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        float partial[kMmaSums] = {};
#pragma unroll
        for (int part = kParts - 1; part >= 0; --part) {
#pragma unroll
          for (int i = 0; i < kQuad; i += 2) {
            mma_tf32(partial, for_part(b[i], part), for_part(b[i + 1], part), a[octet][part][i],
                     a[octet][part][i + 1]);
          }
        }
#pragma unroll
        for (int e = 0; e < kMmaSums; ++e) sums_[octet][pair][e] += partial[e];
      }
    }
  }

  float sums_[kOctets][kPairs][kMmaSums] = {};
};

}  // namespace fp8mm::cuda::selective

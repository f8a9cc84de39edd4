// A warp's sums over its bundles. The tensor cores take b as their taller operand, in TF32, which holds every
// FP8, bfloat16 and float16 value exactly, and a float32 as the sum of three.
#pragma once

#include <cuda_fp8.h>

#include "backends/cuda/selective/gather.cuh"

namespace fp8mm::cuda::selective {

// The value of every code. finite_b has 0 for infinity, which may meet only the first part of a float32: the
// others may be zero, and would turn it into NaN.
struct Tables {
  float a[kCodes], b[kCodes], finite_b[kCodes];
};

inline constexpr int kRowFours = kTileN / 4;

// A row's sums in fours. They are swizzled by the row, which avoids bank conflicts.
template <int Rows>
struct Partials {
  float4 fours[Rows][kRowFours];

  __device__ float4& at(int row, int four) { return fours[row][four ^ row / 2 % 4]; }
};

// With E4m3, the hardware decodes b. A lane's run of b gives two rows to each of eight instructions.
template <int Rows, bool E4m3>
class Sums {
 public:
  __device__ void add(const Gatherer<Rows>& gatherer, int bundle, const Stage<Rows>& stage, fp8mm_type a_type,
                      const Tables& tables) {
    float rest[kOctets][kQuad];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const Run bits = gatherer.a_bits(bundle, stage, octet);
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        rest[octet][i] = is_fp8(a_type) ? tables.a[bits.words[i] % kCodes] : to_float(bits.words[i], a_type);
    }
    if (a_type != FP8MM_FLOAT32) return multiply(stage, rest, tables.b);

    constexpr int kParts = 3;
#pragma unroll 1
    for (int index = 0; index < kParts; ++index) {
      float part[kOctets][kQuad];
#pragma unroll
      for (int i = 0; i < kOctets * kQuad; ++i)
        part[i / kQuad][i % kQuad] = take_part(rest[i / kQuad][i % kQuad]);
      // Makes each part read b anew, as keeping it decoded would take too many registers.
      asm volatile("" ::: "memory");
      multiply(stage, part, index ? tables.finite_b : tables.b);
    }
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
  static constexpr int kOctets = Rows / kMmaCols, kPairs = kRunBytes / 2;

  __device__ static float take_part(float& rest) {
    const float part = from_bits(rest == rest ? to_bits(rest) & kTf32Mask : kFloatNan);
    rest = is_finite(rest) ? rest - part : 0.0f;
    return part;
  }

  __device__ static float2 decode_pair(const Run& run, int pair, const float* table) {
    if constexpr (E4m3) {
      return __half22float2(__nv_cvt_fp8x2_to_halfraw2(run.words[pair / 2] >> pair % 2 * 16, __NV_E4M3));
    } else {
      return {table[run[2 * pair]], table[run[2 * pair + 1]]};
    }
  }

  __device__ void multiply(const Stage<Rows>& stage, const float (&a)[kOctets][kQuad], const float* table) {
    Run runs[kQuad];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) runs[i] = Gatherer<Rows>::b_run(stage, i);
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      float2 b[kQuad];
#pragma unroll
      for (int i = 0; i < kQuad; ++i) b[i] = decode_pair(runs[i], pair, table);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        float partial[kMmaSums] = {};
        mma_tf32(partial, b[0], b[1], a[octet][0], a[octet][1]);
        mma_tf32(partial, b[2], b[3], a[octet][2], a[octet][3]);
#pragma unroll
        for (int e = 0; e < kMmaSums; ++e) sums_[octet][pair][e] += partial[e];
      }
    }
  }

  float sums_[kOctets][kPairs][kMmaSums] = {};
};

}  // namespace fp8mm::cuda::selective

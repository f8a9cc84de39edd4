// How each generation multiplies one step of 16 rows of b by 8 rows of a. A lane gets four neighbouring codes
// of a row from each quarter of the step.
#pragma once

#include "backends/cuda/mma.cuh"
#include "backends/cuda/sm80/tile.hpp"

namespace fp8mm::cuda::sm80 {

inline constexpr int kQuarters = 4;

struct Weights {
  uint32_t halves[2][4];  // Each has rows g and g + 8 of one quarter, then of the next.
};

struct Activations {
  uint32_t quarters[kQuarters];
};

struct WideActivations {
  uint2 quarters[kQuarters];
};

// Four codes as two pairs of float16. e4m3 comes out 256 times too small, because that needs only a move of
// its bits. The logic unit limits these kernels, so the last step is one that the multiplier can do.
template <fp8mm_type Format>
__device__ uint2 widen(uint32_t codes) {
  const auto interleave = [](uint32_t low, uint32_t high, uint32_t factor) {
    return uint2{__byte_perm(low, high, 0x5140) * factor, __byte_perm(low, high, 0x7362) * factor};
  };
  if constexpr (Format == FP8MM_E5M2) return interleave(0, codes, 1);
  constexpr uint32_t kOnes = 0x01010101, kSigns = 0x80808080;
  // Adding 1 carries into a code's sign bit only for NaN, and that bit becomes the exponent's new top bit. A
  // carry into the next code also comes only from a NaN, so it spoils nothing: that row's sums are NaN
  // anyway.
  const uint32_t magnitudes = codes ^ ((codes + kOnes) & kSigns);
  return interleave(magnitudes, codes >> 7 & kOnes, 1 << 7);
}

// Four e4m3 codes as bfloat16. Moving the bits leaves them 2^120 times too small, which one multiplication
// corrects. NaN needs three more bits of the exponent set.
__device__ inline uint2 widen_to_bfloat16(uint32_t codes) {
  constexpr uint32_t kOnes = 0x01010101, kSigns = 0x80808080, kTwoTo120 = 0x7B807B80,
                     kMinusZeros = 0x80008000;
  const uint32_t magnitudes = codes ^ ((codes + kOnes) & kSigns);
  const uint32_t tops = (codes & kSigns) >> 4 | (magnitudes >> 7 & kOnes) * 7;
  const auto pair = [&](uint32_t selector) {
    uint32_t values;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(values)
        : "r"(__byte_perm(magnitudes, tops, selector) * 16), "r"(kTwoTo120), "r"(kMinusZeros));
    return values;
  };
  return {pair(0x5140), pair(0x7362)};
}

// add() accumulates in the tensor cores. Unless kWholeChains is set, its caller starts each step from zero
// and adds the result in float32. The sums must be multiplied by kUnit.
template <Generation, fp8mm_type AFormat>
struct Products;

// Both operands take the same order along k, so it need not be the instruction's own.
template <fp8mm_type AFormat>
struct Products<Generation::kAmpere, AFormat> {
  static constexpr float kUnit = AFormat == FP8MM_E4M3 ? 256 * 256 : AFormat == FP8MM_BFLOAT16 ? 1 : 256;
  static constexpr bool kWholeChains = is_fp8(AFormat);

  struct B {
    uint32_t quarters[kQuarters][4];
  };
  using A = WideActivations;

  __device__ static B prepare(const Weights& codes) {
    B b;
#pragma unroll
    for (int i = 0; i < 2 * kQuarters; ++i) {
      const uint32_t four = codes.halves[i / 4][i % 4];
      const uint2 pairs = AFormat == FP8MM_BFLOAT16 ? widen_to_bfloat16(four) : widen<FP8MM_E4M3>(four);
      b.quarters[i / 2][i % 2] = pairs.x;
      b.quarters[i / 2][i % 2 + 2] = pairs.y;
    }
    return b;
  }

  __device__ static A prepare(const WideActivations& values) { return values; }

  __device__ static A prepare(const Activations& codes) {
    A a;
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) a.quarters[i] = widen<AFormat>(codes.quarters[i]);
    return a;
  }

  __device__ static void add(float (&sums)[kMmaSums], const B& b, const A& a) {
#pragma unroll
    for (int i = 0; i < kQuarters; ++i)
      mma_16_bits<AFormat == FP8MM_BFLOAT16>(sums, b.quarters[i], a.quarters[i].x, a.quarters[i].y);
  }
};

// Ada's FP8 tensor cores keep fewer bits than float32.
template <fp8mm_type AFormat>
struct Products<Generation::kAda, AFormat> {
  static constexpr float kUnit = 1;
  static constexpr bool kWholeChains = false;

  using B = Weights;
  using A = Activations;

  __device__ static B prepare(const Weights& codes) { return codes; }
  __device__ static A prepare(const Activations& codes) { return codes; }

  __device__ static void add(float (&sums)[kMmaSums], const B& b, const A& a) {
#pragma unroll
    for (int i = 0; i < 2; ++i) mma_fp8<AFormat>(sums, b.halves[i], a.quarters[2 * i], a.quarters[2 * i + 1]);
  }
};

}  // namespace fp8mm::cuda::sm80

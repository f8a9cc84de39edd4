// How each generation multiplies one step of 16 rows of b by 8 rows of a. A lane gets four neighbouring codes
// of a row from each quarter of the step.
#pragma once

#include "backends/cuda/mma.cuh"
#include "backends/cuda/sm80/tile.hpp"

namespace fp8mm::cuda::sm80 {

inline constexpr int kQuarters = 4;
inline constexpr uint32_t kOnes = 0x01010101, kSigns = 0x80808080;  // For each of four codes.

struct Weights {
  uint32_t halves[2][4];  // Each has rows g and g + 8 of one quarter, then of the next.
};

struct Activations {
  uint32_t quarters[kQuarters];
};

struct WideActivations {
  uint2 quarters[kQuarters];
};

// gridDim.z is 1. If the compiler knew the factor, it would shift instead, in the logic unit, which is
// busier.
template <uint32_t Factor, uint32_t Addend>
__device__ uint32_t multiply_add(uint32_t value) {
  asm("mad.lo.u32 %0, %0, %1, %2;" : "+r"(value) : "r"(Factor * gridDim.z), "n"(Addend));
  return value;
}

// Four codes as two pairs of float16. e4m3 comes out 256 times too small, because that needs only a move of
// its bits. Half of the steps are for the logic unit and half for the multiplier, which work side by side.
template <fp8mm_type Format>
__device__ uint2 widen(uint32_t codes) {
  if constexpr (Format == FP8MM_E5M2) return {__byte_perm(codes, 0, 0x1404), __byte_perm(codes, 0, 0x3424)};
  const auto pair = [&](uint32_t selector) {
    constexpr uint32_t kTopExponentBits = 0x40004000, kLastPlaces = 0x00800080;
    // The sign lands on the exponent's top bit. Adding 1 there carries it to its place, and leaves its
    // inverse.
    const uint32_t moved = multiply_add<128, kTopExponentBits>(__byte_perm(codes, 0, selector));
    // Adding a last place changes that bit only for NaN, so this clears it for numbers and sets it for NaN.
    return moved ^ ((moved + kLastPlaces) & kTopExponentBits);
  };
  return {pair(0x4140), pair(0x4342)};
}

// Four e4m3 codes as bfloat16. Moving the bits leaves them 2^120 times too small, which one multiplication
// corrects. NaN comes out as 480, so it is noted in `nans`: adding 1 changes a code's sign bit only if it or
// the code before it is NaN.
__device__ inline uint2 widen_to_bfloat16(uint32_t codes, uint32_t& nans) {
  constexpr uint32_t kTwoTo120 = 0x7B807B80, kMinusZeros = 0x80008000, kSignAndCode = 0x87F087F0;
  nans |= (codes + kOnes) ^ codes;
  const auto pair = [&](uint32_t selector) {
    // A selector's digits from 8 on fill a byte with the sign of a code.
    uint32_t extended, values;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(codes), "r"(selector));
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(values)
        : "r"(multiply_add<16, 0>(extended) & kSignAndCode), "r"(kTwoTo120), "r"(kMinusZeros));
    return values;
  };
  return {pair(0x9180), pair(0xB3A2)};
}

// add() accumulates one of a step's kParts in the tensor cores. Unless kWholeChains is set, its caller starts
// each step from zero and adds the result in float32. The sums must be multiplied by kUnit. prepare() may
// leave NaN weights to its caller, by setting one of kSigns in `nans`, for rows g and g + 8.
template <Generation, fp8mm_type AFormat, bool BlockScales>
struct Products;

// Both operands take the same order along k, so it need not be the instruction's own.
template <fp8mm_type AFormat, bool BlockScales>
struct Products<Generation::kAmpere, AFormat, BlockScales> {
  // Block scales meet the sums before kUnit does. So that small ones don't make those underflow, a is
  // enlarged as far as float16 allows, which costs much less than a further step for each sum.
  static constexpr bool kEnlargesA = BlockScales && AFormat == FP8MM_E4M3;
  static constexpr float kGain = kEnlargesA ? 1 << 15 : 1;
  static constexpr float kUnit = AFormat == FP8MM_E4M3       ? 256 * 256 / kGain
                                 : AFormat == FP8MM_BFLOAT16 ? 1
                                                             : 256;
  static constexpr bool kWholeChains = true, kNotesNans = AFormat == FP8MM_BFLOAT16;
  static constexpr int kParts = kQuarters;

  struct B {
    uint32_t quarters[kQuarters][4];
  };
  using A = WideActivations;

  __device__ static B prepare(const Weights& codes, uint32_t (&nans)[2]) {
    B b;
#pragma unroll
    for (int i = 0; i < 2 * kQuarters; ++i) {
      const uint32_t four = codes.halves[i / 4][i % 4];
      const uint2 pairs = kNotesNans ? widen_to_bfloat16(four, nans[i % 2]) : widen<FP8MM_E4M3>(four);
      b.quarters[i / 2][i % 2] = pairs.x;
      b.quarters[i / 2][i % 2 + 2] = pairs.y;
    }
    return b;
  }

  __device__ static A prepare(const WideActivations& values) { return values; }

  __device__ static A prepare(const Activations& codes) {
    A a;
#pragma unroll
    for (int i = 0; i < kQuarters; ++i) {
      a.quarters[i] = widen<AFormat>(codes.quarters[i]);
      if constexpr (kEnlargesA) a.quarters[i] = {enlarged(a.quarters[i].x), enlarged(a.quarters[i].y)};
    }
    return a;
  }

  __device__ static void add(float (&sums)[kMmaSums], const B& b, const A& a, int part) {
    mma_16_bits<AFormat == FP8MM_BFLOAT16>(sums, b.quarters[part], a.quarters[part].x, a.quarters[part].y);
  }

 private:
  __device__ static uint32_t enlarged(uint32_t pair) {
    constexpr uint32_t kGains = 0x78007800;
    asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(kGains));
    return pair;
  }
};

// Ada's FP8 tensor cores keep fewer bits than float32.
template <fp8mm_type AFormat, bool BlockScales>
struct Products<Generation::kAda, AFormat, BlockScales> {
  static constexpr float kUnit = 1;
  static constexpr bool kWholeChains = false, kNotesNans = false;
  static constexpr int kParts = 2;

  using B = Weights;
  using A = Activations;

  __device__ static B prepare(const Weights& codes, uint32_t (&)[2]) { return codes; }
  __device__ static A prepare(const Activations& codes) { return codes; }

  __device__ static void add(float (&sums)[kMmaSums], const B& b, const A& a, int part) {
    mma_fp8<AFormat>(sums, b.halves[part], a.quarters[2 * part], a.quarters[2 * part + 1]);
  }
};

}  // namespace fp8mm::cuda::sm80

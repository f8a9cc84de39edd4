// Block scales for sums that stay in the tensor cores. A scale is applied in two parts, so that nothing is
// rounded to 16 bits. Its sign and power of two multiply the bfloat16 weights, which only changes their
// exponents. The sums are kept in units of the rest, its significand, and are converted at each new block.
// An e8m0 scale has only the first part.
#pragma once

#include <cfloat>

#include "backends/cuda/sm90_registers/weights.cuh"

namespace fp8mm::cuda::sm90_registers {

// The two parts of the scales of a thread's two rows.
class WeightScales {
 public:
  __device__ static WeightScales from_powers_of_two(float2 scales) {
    WeightScales parts;
    parts.powers_[0] = __byte_perm(to_bits(scales.x), 0, 0x3232);
    parts.powers_[1] = __byte_perm(to_bits(scales.y), 0, 0x3232);
    return parts;
  }

  __device__ static WeightScales from(float2 scales) {
    WeightScales parts;
    split(scales.x, parts.powers_[0], parts.significands_.x);
    split(scales.y, parts.powers_[1], parts.significands_.y);
    return parts;
  }

  __device__ float2 significands() const { return significands_; }

  __device__ void apply_powers(uint32_t (&weights)[8]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(weights[i]) : "r"(powers_[i % 2]));
  }

 private:
  // A subnormal scale or a NaN goes to the weights whole.
  __device__ static void split(float scale, uint32_t& powers, float& significand) {
    constexpr uint32_t kFraction = (1u << kFloatMantissaBits) - 1;
    const uint32_t fraction = fabsf(scale) >= FLT_MIN ? to_bits(scale) & kFraction : 0;
    const float power = from_bits(to_bits(scale) - fraction);
    powers = pack<BFloat16>(power, power);
    significand = from_bits(to_bits(1.0f) | fraction);
  }

  uint32_t powers_[2] = {};  // Each holds one bfloat16 twice.
  float2 significands_ = {1, 1};
};

}  // namespace fp8mm::cuda::sm90_registers

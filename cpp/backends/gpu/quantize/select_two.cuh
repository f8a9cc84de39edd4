// Which two of four values 2:4 keeps.
#pragma once

#include "vendor/device.cuh"

namespace fp8mm::gpu {

// keep_two() in about half the instructions, which would otherwise take longer than reading x. NaN becomes
// infinity, which has the same rank and the same code, so that plain comparisons suffice.
__device__ inline uint32_t select_two(const float* four, float* two) {
  float y[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) y[i] = fminf(four[i], from_bits(kFloatInfinity));
  // Either one half of the four holds both kept values, or each half gives its larger one.
  const bool low_half = fminf(fabsf(y[0]), fabsf(y[1])) >= fmaxf(fabsf(y[2]), fabsf(y[3]));
  const bool high_half = fminf(fabsf(y[2]), fabsf(y[3])) > fmaxf(fabsf(y[0]), fabsf(y[1]));
  const bool takes_0 = low_half | (fabsf(y[0]) >= fabsf(y[1])),
             takes_3 = high_half | (fabsf(y[3]) > fabsf(y[2]));
  two[0] = high_half ? y[2] : takes_0 ? y[0] : y[1];
  two[1] = low_half ? y[1] : takes_3 ? y[3] : y[2];
  return (high_half ? 2 : takes_0 ? 0 : 1) | (low_half ? 1 << 2 : takes_3 ? 3 << 2 : 2 << 2);
}

}  // namespace fp8mm::gpu

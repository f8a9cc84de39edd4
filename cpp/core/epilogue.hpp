// The arithmetic from a finished sum to an element of d, for the host and for GPUs. Each family of kernels
// calls it on its own fragments, and so do the passes that finish a product.
#pragma once

#include "core/activations.hpp"

namespace fp8mm {

// An absent scale is 1, and an absent bias is 0.
FP8MM_HOST_DEVICE FP8MM_INLINE float scale_sum(float sum, float a_scale, float b_scale, float bias) {
  return fmaf(sum * a_scale, b_scale, bias);
}

// Stands for an absent residual, because adding it changes no value, not even a zero's sign.
inline constexpr float kNoResidual = -0.0f;

// `value` and, under a gate, `up` come from scale_sum(). The fmaf keeps a compiler from fusing the
// activation's last product with the addition in some kernels and not in others.
template <class Math = ExactMath>
FP8MM_HOST_DEVICE inline float finish(fp8mm_activation activation, float value, float up, float residual) {
  return fmaf(activate<Math>(activation, value, up), 1.0f, residual);
}

}  // namespace fp8mm

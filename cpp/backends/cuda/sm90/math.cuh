// The activations' arithmetic in an epilogue, where the tensor cores may be waiting for it. It is as accurate
// as FastMath. No curve meets a subnormal, on which __expf and __fdividef spend half their instructions.
#pragma once

#include "core/activations.hpp"

namespace fp8mm {
namespace cuda::sm90 {

struct FlushingMath {
  __device__ static float exp(float x) {
    constexpr float kLog2E = 1.44269502f;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * kLog2E));
    return x;
  }
  __device__ static float divide(float x, float y) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
    return x * y;
  }
};

}  // namespace cuda::sm90

#if defined(__CUDA_ARCH__)
// This e^x saturates to 0 and to infinity by itself, so its exponent needs no clamp.
template <>
FP8MM_HOST_DEVICE inline float Curves<cuda::sm90::FlushingMath>::times_sigmoid(float x, float of) {
  using Math = cuda::sm90::FlushingMath;
  return Math::divide(x, 1.0f + Math::exp(-of));
}
#endif

}  // namespace fp8mm

// The activations, for the host and for GPUs. A new one is a function, a row of the table, and a value in
// fp8mm.h. The functions have no branches, so that compilers can vectorise loops over them. NaN stays NaN.
#pragma once

#include <type_traits>

#include "core/numerics.hpp"

namespace fp8mm {

// Arithmetic that gives the same bits on every device.
struct ExactMath {
  // e^x to a few units in the last place, for |x| <= 87. Each vendor's expf rounds differently, so this is
  // ours.
  FP8MM_HOST_DEVICE static FP8MM_INLINE float exp(float x) {
    constexpr float kLog2E = 1.44269502f, kLn2High = 0.693145752f, kLn2Low = 1.42860677e-6f;
    constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves an integer in the low bits.
    const float shifted = fmaf(x, kLog2E, kRounder);
    const float whole = shifted - kRounder;
    const float rest = fmaf(whole, -kLn2Low, fmaf(whole, -kLn2High, x));
    float series = fmaf(1.0f / 720, rest, 1.0f / 120);
    series = fmaf(series, rest, 1.0f / 24);
    series = fmaf(series, rest, 1.0f / 6);
    series = fmaf(series, rest, 0.5f);
    series = fmaf(series, rest, 1.0f);
    series = fmaf(series, rest, 1.0f);
    return from_bits(to_bits(series) + (to_bits(shifted) << kFloatMantissaBits));
  }

  FP8MM_HOST_DEVICE static FP8MM_INLINE float divide(float x, float y) { return x / y; }
};

// The hardware's approximations, where it has them. They are good to about 2^-21 of the result, plus 2^-23 *
// |x| for e^x.
#if defined(__CUDA_ARCH__)
struct FastMath {
  __device__ static float exp(float x) { return __expf(x); }
  __device__ static float divide(float x, float y) { return __fdividef(x, y); }
};
#else
using FastMath = ExactMath;
#endif

template <class Math>
struct Curves {
  static constexpr float kLargestExponent = 87.0f;

  FP8MM_HOST_DEVICE static float identity(float x) { return x; }
  FP8MM_HOST_DEVICE static float relu(float x) { return x <= 0.0f ? 0.0f : x; }
  FP8MM_HOST_DEVICE static float relu2(float x) { return relu(x) * relu(x); }
  FP8MM_HOST_DEVICE static float silu(float x) { return times_sigmoid(x, x); }

  // (1 + tanh(u)) / 2 is sigmoid(2 * u), which doesn't cancel for negative u.
  FP8MM_HOST_DEVICE static float gelu_tanh(float x) {
    constexpr float kLinear = 1.59576912f,
                    kCubic = 0.0713548163f;  // 2 * sqrt(2 / pi), and 0.044715 times that.
    return times_sigmoid(x, x * fmaf(x * x, kCubic, kLinear));
  }

  // erfc(z) is t * e^(series(t) - z^2) with t = 1 / (1 + z / 2), to 1.2e-7 of itself: the fit of Numerical
  // Recipes.
  FP8MM_HOST_DEVICE static float gelu(float x) {
    constexpr float kFarthest = 13.0f, kHalfZ = 0.353553391f;  // z is |x| / sqrt(2).
    const float distance = fabsf(x) < kFarthest ? fabsf(x) : kFarthest;
    const float t = Math::divide(1.0f, fmaf(distance, kHalfZ, 1.0f));
    float series = fmaf(0.17087277f, t, -0.82215223f);
    series = fmaf(fmaf(series, t, 1.48851587f), t, -1.13520398f);
    series = fmaf(fmaf(series, t, 0.27886807f), t, -0.18628806f);
    series = fmaf(fmaf(series, t, 0.09678418f), t, 0.37409196f);
    series = fmaf(fmaf(series, t, 1.00002368f), t, -1.26551223f);
    const float tail = 0.5f * t * Math::exp(fmaf(-0.5f * distance, distance, series));
    return x * (x < -kFarthest ? 0.0f : x < 0.0f ? tail : 1.0f - tail);
  }

  // x * sigmoid(of), where the sigmoid of anything below -87 counts as 0.
  FP8MM_HOST_DEVICE static float times_sigmoid(float x, float of) {
    const float exponent = of > kLargestExponent    ? -kLargestExponent
                           : of > -kLargestExponent ? -of
                                                    : kLargestExponent;
    const float quotient = Math::divide(x, 1.0f + Math::exp(exponent));
    return of < -kLargestExponent ? x * 0.0f : quotient;
  }
};

// Each row is an activation's value in fp8mm.h, its name, its curve, and whether the curve gates a second
// value.
#define FP8MM_ACTIVATIONS(ROW)                        \
  ROW(FP8MM_NO_ACTIVATION, "", identity, false)       \
  ROW(FP8MM_RELU, "relu", relu, false)                \
  ROW(FP8MM_RELU2, "relu2", relu2, false)             \
  ROW(FP8MM_SWIGLU, "swiglu", silu, true)             \
  ROW(FP8MM_SILU, "silu", silu, false)                \
  ROW(FP8MM_GELU, "gelu", gelu, false)                \
  ROW(FP8MM_GELU_TANH, "gelu_tanh", gelu_tanh, false) \
  ROW(FP8MM_GEGLU, "geglu", gelu_tanh, true)

// Indexed by fp8mm_activation.
#define FP8MM_ROW(code, name, curve, gated) name,
inline constexpr std::string_view kActivationNames[] = {FP8MM_ACTIVATIONS(FP8MM_ROW)};
#undef FP8MM_ROW

FP8MM_HOST_DEVICE constexpr bool is_gated(fp8mm_activation activation) {
#define FP8MM_ROW(code, name, curve, gated) || (gated && activation == code)
  return false FP8MM_ACTIVATIONS(FP8MM_ROW);
#undef FP8MM_ROW
}

// `up` counts only under a gate.
template <class Math = ExactMath>
FP8MM_HOST_DEVICE inline float activate(fp8mm_activation activation, float x, float up) {
#define FP8MM_ROW(code, name, curve, gated) \
  if (activation == code) return gated ? Curves<Math>::curve(x) * up : Curves<Math>::curve(x);
  FP8MM_ACTIVATIONS(FP8MM_ROW)
#undef FP8MM_ROW
  return x;
}

// Given the gradient of silu(gate) * up, returns that of `gate` or, with `of_up`, that of `up`.
template <class Math = ExactMath>
FP8MM_HOST_DEVICE inline float swiglu_gradient(float gate, float up, float gradient, bool of_up) {
  const float sigmoid = Curves<Math>::times_sigmoid(1.0f, gate);
  return gradient * sigmoid * (of_up ? gate : up * fmaf(gate, 1.0f - sigmoid, 1.0f));
}

// Calls `body` with the activation as an integral_constant, so that a loop inside it has no choice left to
// make. It compiles `body` only for the activations that are gated, or only for the others.
template <bool Gated, class Body>
FP8MM_HOST_DEVICE inline void with_activation(fp8mm_activation activation, Body&& body) {
#define FP8MM_ROW(code, name, curve, gated)                                                \
  if constexpr (gated == Gated) {                                                          \
    if (activation == code) return body(std::integral_constant<fp8mm_activation, code>()); \
  }
  FP8MM_ACTIVATIONS(FP8MM_ROW)
#undef FP8MM_ROW
}

}  // namespace fp8mm

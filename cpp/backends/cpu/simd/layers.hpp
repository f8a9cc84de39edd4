// The steps around a product. The compiler vectorises the scalar definitions in core/epilogue.hpp and
// core/activations.hpp, so a new activation needs no code here.
#pragma once

#include "backends/cpu/simd/vectors.hpp"
#include "core/epilogue.hpp"

namespace fp8mm::cpu {
namespace {

// Passing a type from this unnamed namespace as a template's argument keeps each instance private to the
// including file, and so to its compiler flags.
struct PrivateMath : ExactMath {};

// Calls body(i) for each i below `count`. No call may depend on another.
template <class Body>
__attribute__((flatten)) void for_each_element(int count, Body body) {
  for (int64_t step = 0; step < count; step += kStep) {
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < kStep; ++i) body(step + i);
  }
}

struct Layers {
  static void scale_sums(float* sums, int count, float a_scale, const float* b_scales, const float* biases) {
    for_each_element(count,
                     [=](int64_t i) { sums[i] = scale_sum(sums[i], a_scale, b_scales[i], biases[i]); });
  }

  static void finish(fp8mm_activation activation, float* values, const float* ups, const float* residuals,
                     int count) {
    const auto loop = [=](auto constant) {
      constexpr fp8mm_activation kActivation = decltype(constant)::value;
      constexpr bool kGated = is_gated(kActivation);
      if (!residuals) {
        return for_each_element(count, [=](int64_t i) {
          values[i] = activate<PrivateMath>(kActivation, values[i], kGated ? ups[i] : 0);
        });
      }
      for_each_element(count, [=](int64_t i) {
        values[i] = fp8mm::finish<PrivateMath>(kActivation, values[i], kGated ? ups[i] : 0, residuals[i]);
      });
    };
    with_activation<false>(activation, loop);
    with_activation<true>(activation, loop);
  }

  static void swiglu_gradient(float* gates, const float* ups, const float* gradients, bool of_ups,
                              int count) {
    const auto loop = [=](auto constant) {
      for_each_element(count, [=](int64_t i) {
        gates[i] =
            fp8mm::swiglu_gradient<PrivateMath>(gates[i], ups[i], gradients[i], decltype(constant)::value);
      });
    };
    of_ups ? loop(std::true_type()) : loop(std::false_type());
  }

  // The order of the additions is the same for every vector width.
  static float sum_squares(const float* values, int count) {
    float sums[kStep] = {};
    for (int step = 0; step < count; step += kStep) {
      for (int i = 0; i < kStep; ++i) sums[i] += values[step + i] * values[step + i];
    }
    FP8MM_UNROLL
    for (int half = kStep / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] += sums[half + i];
    }
    return sums[0];
  }

  static void normalize(float* values, int count, float factor, const float* weights) {
    if (!weights) return for_each_element(count, [=](int64_t i) { values[i] *= factor; });
    for_each_element(count, [=](int64_t i) { values[i] = values[i] * factor * weights[i]; });
  }

  static void add_weighted(float* sums, int count, float weight, const float* values) {
    for_each_element(count, [=](int64_t i) { sums[i] = __builtin_fmaf(weight, values[i], sums[i]); });
  }
};

}  // namespace
}  // namespace fp8mm::cpu

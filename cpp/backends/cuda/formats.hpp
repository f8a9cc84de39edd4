// The formats that every family of tensor-core kernels takes.
#pragma once

#include "core/problem.hpp"

namespace fp8mm::cuda {

// The weights are always e4m3.
inline const char* refuse_formats(const Gemm& gemm, fp8mm_type a_format) {
  if (gemm.b.type != FP8MM_E4M3) return "b is not e4m3";
  if (gemm.a.type != a_format) {
    if (is_float(a_format)) return a_format == FP8MM_BFLOAT16 ? "a is not bfloat16" : "a is not float16";
    return a_format == FP8MM_E4M3 ? "a is not e4m3" : "a is not e5m2";
  }
  return gemm.k == 0 ? "k is 0" : nullptr;
}

}  // namespace fp8mm::cuda

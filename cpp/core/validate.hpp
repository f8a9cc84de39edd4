// From a caller's arguments to the problems of problem.hpp. All checks happen here, for every language.
#pragma once

#include "core/operand.hpp"
#include "core/problem.hpp"

namespace fp8mm {

// The result's scratch is null.
Gemm validate(const fp8mm_gemm_args& args, Purpose purpose);
Quantize validate(const fp8mm_quantize_args& args);
Quantize validate(const fp8mm_sparsify_args& args);
Dequantize validate(const fp8mm_dequantize_args& args);

}  // namespace fp8mm

#pragma once

#include "core/choice.hpp"
#include "core/devices.hpp"

namespace fp8mm {

// The text of fp8mm_gemm_explain.
std::string explain(const Target& target, const Gemm& gemm, Variant forced);

}  // namespace fp8mm

#pragma once

#include "core/choice.hpp"
#include "core/devices.hpp"

namespace fp8mm {

// The kernel that FP8MM_TUNING's file gives this call, if any. Fails if the file might but can't be used.
std::optional<Choice> tuned_choice(const Target& target, const Gemm& gemm, size_t scratch_bytes);

}  // namespace fp8mm

#pragma once

#include "core/choice.hpp"
#include "core/devices.hpp"

namespace fp8mm {

// The kernel that FP8MM_TUNING's file gives this call, if any. Throws if the call is of a kind that can be
// tuned, and the file is unreadable or for another device.
std::optional<Choice> tuned_choice(const Target& target, const Gemm& gemm, size_t scratch_bytes);

}  // namespace fp8mm

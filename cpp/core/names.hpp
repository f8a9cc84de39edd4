// What messages and the tuning file call back ends.
#pragma once

#include <array>
#include <string_view>

#include "fp8mm.h"

namespace fp8mm {

// Indexed by fp8mm_backend.
inline constexpr std::array<std::string_view, FP8MM_SYCL + 1> kBackendNames = {"cpu", "cuda", "hip", "sycl"};

}  // namespace fp8mm

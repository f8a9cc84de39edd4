// What messages and the tuning file call types and back ends.
#pragma once

#include <array>
#include <string_view>

#include "fp8mm.h"

namespace fp8mm {

// Indexed by fp8mm_type, in which 0 is no type.
inline constexpr std::array<std::string_view, FP8MM_INT32 + 1> kTypeNames = {
    "", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "bfloat16", "float16", "float32", "uint8", "int32"};

// Indexed by fp8mm_backend.
inline constexpr std::array<std::string_view, FP8MM_SYCL + 1> kBackendNames = {"cpu", "cuda", "hip", "sycl"};

}  // namespace fp8mm

// The line by which `explain` says that a product misses all of its device's specialised kernels. The
// bindings look for it, to warn.
#pragma once

#include <string_view>

namespace fp8mm {

inline constexpr std::string_view kSlowPathLine =
    "\nOnly a general kernel takes this product, and those are several times slower than the others. Remove "
    "any cause named above; failing that, use dense weights from quantize(), with its default row scales.";

}  // namespace fp8mm

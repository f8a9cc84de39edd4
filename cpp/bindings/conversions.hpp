// The step that quantize and linear share.
#pragma once

#include "bindings/operands.hpp"

namespace fp8mm::bindings {

// `args` holds everything but the arrays and their sizes.
void quantize_rows(fp8mm_quantize_args args, const Array& x, const Array& q, const Scale& scale);

}  // namespace fp8mm::bindings

// Whether arrays share bytes. The answer is exact, so slices of one array may be a call's input and its
// output.
#pragma once

#include <initializer_list>

#include "core/operand.hpp"

namespace fp8mm {

// Fails if `output` overlaps itself or one of `others`.
void check_output(const Operand& output, std::initializer_list<const Operand*> others);

}  // namespace fp8mm

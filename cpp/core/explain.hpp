#pragma once

#include "core/plan.hpp"

namespace fp8mm {

// The text of the functions that end in _explain.
std::string explain(const Plan& plan);

}  // namespace fp8mm

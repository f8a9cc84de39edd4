// Copies FP8 operands of any layout into aligned rows, for kernels that can read nothing else.
#pragma once

#include "backends/gpu/runtime.hpp"

namespace fp8mm::gpu {

Status repack(const Repack& job, const Device& device, void* stream);
Status load_repack();

}  // namespace fp8mm::gpu

// The Hopper kernels that take the weights through registers: see kernel.cuh.
#pragma once

#include "backends/gpu/kernel.hpp"

namespace fp8mm::cuda::sm90_registers {

KernelList make_kernels();

}  // namespace fp8mm::cuda::sm90_registers

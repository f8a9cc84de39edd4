// How long a plan takes.
#pragma once

#include "backends/cuda/sm90_registers/plan.hpp"

namespace fp8mm::cuda::sm90_registers {

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan);

}  // namespace fp8mm::cuda::sm90_registers

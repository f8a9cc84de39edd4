// The kernel's one argument.
#pragma once

#include <cuda.h>

#include "backends/cuda/sm90_registers/plan.hpp"

namespace fp8mm::cuda::sm90_registers {

struct Params {
  CUtensorMap a_map, b_map;
  Plan plan;
  Gemm gemm;
};

// Points `params`, which has its plan, at a launch's arrays. Only those that have moved are mapped again.
Status bind(const Gemm& gemm, const Tile& tile, Params& params);

}  // namespace fp8mm::cuda::sm90_registers

// Predicts the time of a plan.
#pragma once

#include "backends/cuda/sm90/plan.hpp"

namespace fp8mm::cuda::sm90 {

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan);

}  // namespace fp8mm::cuda::sm90

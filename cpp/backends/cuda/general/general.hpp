// The GEMM kernel that takes every problem but a selective one.
#pragma once

#include "backends/cuda/kernel.hpp"

namespace fp8mm::cuda::general {

const CudaKernel& kernel();

}  // namespace fp8mm::cuda::general

// The GEMM kernel that takes every problem.
#pragma once

#include "backends/cuda/kernel.hpp"

namespace fp8mm::cuda {

const CudaKernel& general_kernel();

}  // namespace fp8mm::cuda

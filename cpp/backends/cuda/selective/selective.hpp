// The GEMM kernels that read only the columns of b that a needs.
#pragma once

#include "backends/cuda/kernel.hpp"

namespace fp8mm::cuda::selective {

std::span<const CudaKernel* const> kernels();

}  // namespace fp8mm::cuda::selective

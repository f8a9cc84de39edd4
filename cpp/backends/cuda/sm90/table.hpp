// The Hopper kernels' entries in the kernel table.
#pragma once

#include <memory>

#include "backends/cuda/kernel.hpp"

namespace fp8mm::cuda::sm90 {

std::vector<std::unique_ptr<CudaKernel>> make_kernels();

}  // namespace fp8mm::cuda::sm90

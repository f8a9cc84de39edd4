// The three GEMM kernels that between them take every problem, on any GPU.
#pragma once

#include "backends/gpu/kernel.hpp"

namespace fp8mm::gpu::general {

std::unique_ptr<GpuKernel> make_kernel();
std::unique_ptr<GpuKernel> make_weight_only_kernel();
std::unique_ptr<GpuKernel> make_selective_kernel();

}  // namespace fp8mm::gpu::general

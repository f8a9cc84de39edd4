// The GEMM driver, which runs any micro-kernel on any problem.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "core/backend.hpp"

namespace fp8mm::cpu {

Status run_gemm(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, int threads);

}  // namespace fp8mm::cpu

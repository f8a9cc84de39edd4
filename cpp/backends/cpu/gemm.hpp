// The GEMM driver, which runs any micro-kernel on any problem.
#pragma once

#include <memory>

#include "backends/cpu/micro_kernels.hpp"
#include "core/backend.hpp"

namespace fp8mm::cpu {

inline constexpr Features kDriverFeatures =
    kGeneralFeatures | kWeightOnly | kActivation | kGate | kResidual | kMaskedGroups | kGatheredRows;

Status run_gemm(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, int threads);

// Does what run_gemm() does, for many calls on one problem, which must have no group sizes. It plans only
// once.
std::unique_ptr<Launcher> prepare_gemm(const GemmKernel& kernel, const RowKernels& rows);

}  // namespace fp8mm::cpu

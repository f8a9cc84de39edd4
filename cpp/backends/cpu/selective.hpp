// The driver for FP8MM_SELECTIVE.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "core/backend.hpp"

namespace fp8mm::cpu {

// The rows of a that share a pass over the columns of b.
inline constexpr int kSelectiveRows = 32;

// One thread's time with AVX2, if this many columns are needed.
double selective_nanoseconds(const Gemm& gemm, int64_t columns);

Status run_selective(const Gemm& gemm, const RowKernels& kernels, int threads);

}  // namespace fp8mm::cpu

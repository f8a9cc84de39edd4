// How a GEMM is cut into tasks, and how long it takes. A task computes one rectangle of d, over all of k,
// with packing buffers of its own: threads share nothing, and the cut can't change a sum.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "core/problem.hpp"

namespace fp8mm::cpu {

struct Plan {
  int threads;
  int task_m, task_n;  // The size of a task.
  int packed_k;        // How much of k is packed at once for a task's rows of a.
};

// For planning, groups are a batch of this many products of this many rows.
Gemm as_batch(Gemm gemm, int64_t batch, int64_t m);

// This and the next take no groups.
Plan plan_gemm(const Gemm& gemm, const GemmKernel& kernel, int threads);

// The ratio between two kernels doesn't depend on `threads`, so neither does the choice, nor the result.
double gemm_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int threads);

}  // namespace fp8mm::cpu

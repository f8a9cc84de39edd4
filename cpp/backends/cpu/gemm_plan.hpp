// How a GEMM is cut into tasks, and how long it takes. A task computes one rectangle of d, over all of k,
// with packing buffers of its own: threads share nothing, and the cut can't change a sum.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "core/problem.hpp"

namespace fp8mm::cpu {

struct Plan {
  int threads;
  int task_m, task_n;  // A task's rows of a and of b.
  int packed_k;        // How much of k is packed at once for a task's rows of a.
};

// The rows of a that suit the L2 cache when a tile_k of them is packed.
int most_task_rows(const Gemm& gemm, const GemmKernel& kernel);

// For planning, groups are a batch of this many products of this many rows.
Gemm as_batch(Gemm gemm, int64_t batch, int64_t m);

// This and the next take no groups.
Plan plan_gemm(const Gemm& gemm, const GemmKernel& kernel, int threads);

// What every kernel's estimate is divided by. So the ratio between two kernels doesn't depend on `threads`,
// and neither does the choice, nor the result.
int typical_threads(const Gemm& gemm, int threads);

double gemm_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int threads);

}  // namespace fp8mm::cpu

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

// The most rows of a that suit the L2 cache when tile_k columns of them are packed.
int most_task_rows(const Gemm& gemm, const GemmKernel& kernel);

// For planning, groups count as a batch of `batch` products with `m` rows each.
Gemm as_batch(Gemm gemm, int64_t batch, int64_t m);

// plan_gemm() and typical_threads() take no groups: pass them as_batch().
Plan plan_gemm(const Gemm& gemm, const GemmKernel& kernel, int threads);

// The number of threads that every kernel's estimate is divided by. As it is the same for all kernels,
// neither the choice nor the result depends on `threads`.
int typical_threads(const Gemm& gemm, int threads);

double gemm_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int threads);

}  // namespace fp8mm::cpu

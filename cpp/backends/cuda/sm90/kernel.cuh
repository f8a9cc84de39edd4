// The Hopper GEMM. A block stays on its multiprocessor and works through a list of tiles.
//
//   the loader     one thread: TMA loads of a and b into a ring of stages in shared memory
//   the courier    one warp: brings each tile's scales and bias, and takes d away by TMA
//   0 to 2 warps   with block scales, bring those along k
//   1 to 3 groups  wgmma on each stage, each group on its own rows of b; then the epilogue
//
// The weights usually take wgmma's fixed 64-row side, so a tile can be as narrow in m as the batch is. Blocks
// in a cluster share operands by multicast, or split k so that a small problem still fills the device. Set-up
// and the first reads of b overlap the end of the previous kernel.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "backends/cuda/sm90/courier.cuh"
#include "backends/cuda/sm90/epilogue.cuh"
#include "backends/cuda/sm90/loader.cuh"
#include "backends/cuda/sm90/mainloop.cuh"

namespace fp8mm::cuda::sm90 {

template <int Count>
__device__ void init(Barrier (&barriers)[Count], uint32_t arrivals) {
#pragma unroll
  for (Barrier& barrier : barriers) barrier.init(arrivals);
}

// Barriers are set up one at a time, and the block waits for that, so four warps share the job.
template <class C>
__device__ void set_up_barriers(const Block<C>& block, unsigned warp) {
  constexpr int kMathThreads = C::kGroups * kGroupThreads;
  Control<C>& control = block.control();
  const Cluster& cluster = block.plan.cluster;
  if (warp == 0) {
    init(control.full, 1);
    control.groups_ready.init(kWarpThreads);
  } else if (warp == 1) {
    init(control.empty, C::kMathWarps * cluster.sharers());
  } else if (warp == 2) {
    init(control.slot_full, kMathThreads);
    if constexpr (C::kBlockScales) init(control.factors_full, C::kFactorWarps * kWarpThreads);
    control.scales_full.init(kWarpThreads);
    control.scales_empty.init(kMathThreads);
  } else {
    init(control.slot_empty, 1);
    if constexpr (C::kBlockScales) init(control.factors_empty, kMathThreads);
    control.exchange_full.init(1);
    control.exchange_empty.init(C::kMathWarps * cluster.split);
  }
  cutlass::arch::fence_barrier_init();
}

// These warps needn't wait for the previous kernel: all that they read comes from warps that did.
template <class C>
__device__ void compute(const Block<C>& block, const MathThread& thread) {
  if (thread.group == 0 && cute::elect_one_sync()) set_up_barriers(block, thread.warp);
  __syncwarp();
  block.join();
  Mainloop<C> mainloop(block, thread);
  Exchange<C> exchange(block, thread);
  Epilogue<C> epilogue(block, thread);
  Walk<C> walk(block);
  for (walk.await_groups(); !walk.done(); walk.advance()) {
    typename C::Sums sums;
    mainloop.multiply(sums, walk.k_tiles(), walk.is_last());
    exchange.trade(sums);
    epilogue.write(sums, exchange);
    if (!walk.is_last()) exchange.release();
  }
}

template <class C>
__device__ void serve(const Block<C>& block, unsigned warp, int lane) {
  if (warp == 0) return Loader<C>(block).run();
  if (warp == 1) return run_courier(block, lane);
  if constexpr (C::kBlockScales) {
    if (warp < 2 + C::kFactorWarps) return make_factors(block, warp - 2, lane);
  }
  block.join();
}

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocksPerUnit)
    gemm(const __grid_constant__ Params params) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t shared[];
  const Block<C> block{params, params.plan, shared};
  // The shuffle shows the compiler that the role is the same across a warp.
  const unsigned warp = __shfl_sync(~0u, threadIdx.x / kWarpThreads, 0), lane = threadIdx.x % kWarpThreads;

  // A thread of each group, together, has 512 registers, given out in eights.
  constexpr int kServerRegisters = C::kGroups > 2 ? 32 : 56;
  constexpr int kMathRegisters = (512 - kServerRegisters) / C::kGroups / 8 * 8;
  if (warp >= C::kMathWarps) {
    if constexpr (C::kBorrowsRegisters) cutlass::arch::warpgroup_reg_dealloc<kServerRegisters>();
    serve(block, warp - C::kMathWarps, lane);
  } else {
    if constexpr (C::kBorrowsRegisters) cutlass::arch::warpgroup_reg_alloc<kMathRegisters>();
    compute(block, MathThread{warp / kGroupWarps, warp % kGroupWarps, lane});
  }
}

}  // namespace fp8mm::cuda::sm90

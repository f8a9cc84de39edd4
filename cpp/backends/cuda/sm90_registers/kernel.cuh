// The Hopper GEMM for what wgmma can't read from shared memory as it lies. The weights are its 64-row
// operand, which may come from registers, and on the way there they are widened to a's 16-bit type,
// transposed or realigned (weights.cuh). Block scales multiply float32 sums, as often as every 32 columns, or
// in part the widened weights (weight_scales.cuh). Formats, layouts and scales are run-time arguments.
//
//   8 math warps   two warp groups. A warp has 16 rows of the weights and all of the tile's rows of a,
//                  and finishes its columns of d (stage_loop.cuh or step_loop.cuh, then
//                  exchange.cuh and epilogue.cuh)
//   the loader     TMA loads of a and b into a ring of stages (loader.cuh)
//   3 copy warps   each stage's block scales, and unaligned weights (copy_warp.cuh)
//
//   Barrier        Signalled by                            Awaited by               Means
//   full[stage]    the loader, a copy warp, their bytes    math warps               the stage is there
//   empty[stage]   math threads, the paired block's warps  the loader, a copy warp  it may be loaded again
//   inbox_full     bytes from the cluster's other blocks   math warps               their sums are there
//   named, 1 to 4  a warp of gates and that of their ups   the same two             a chunk is full, or free
//
// Shared memory holds the barriers, each math warp's chunk of d, the ring, its scales, and the inbox. A block
// works through a list of tiles, alone or in a pair that shares the rows of a. Or else a cluster splits the k
// of one tile, so that a small problem still fills the device. Set-up and the first reads of the weights
// overlap the end of the previous kernel.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "backends/cuda/sm90_registers/copy_warp.cuh"
#include "backends/cuda/sm90_registers/epilogue.cuh"
#include "backends/cuda/sm90_registers/exchange.cuh"
#include "backends/cuda/sm90_registers/loader.cuh"
#include "backends/cuda/sm90_registers/stage_loop.cuh"
#include "backends/cuda/sm90_registers/step_loop.cuh"

namespace fp8mm::cuda::sm90_registers {

// Afterwards this block's barriers are ready. Those of the cluster's other blocks are ready after
// cluster_wait(). Every warp with work calls that, as a kernel would otherwise hang under compute-sanitizer.
template <class C>
__device__ void set_up(const Block<C>& block, unsigned warp) {
  Control<C>& control = block.control();
  if (warp == 0 && lane_index() < block.plan.stages) {
    control.full[lane_index()].init(1 + (block.plan.copy_warps > 0) * kWarpThreads);
    control.empty[lane_index()].init((kMathWarps >> block.is_folded()) * (kWarpThreads + block.is_paired()));
  } else if (warp == 1 && lane_index() == 0 && block.plan.split > 1) {
    control.inbox_full.init(1);
    control.inbox_full.arrive_and_expect_tx(block.plan.inbox_bytes[block.rank()]);
  } else if (warp == kMathWarps && lane_index() == 0) {
    if (!is_unaligned(block.plan.layout)) cute::prefetch_tma_descriptor(&block.params.b_map);
    cute::prefetch_tma_descriptor(&block.params.a_map);
  }
  cutlass::arch::fence_barrier_init();
  __syncthreads();
  if (block.has_cluster()) cute::cluster_arrive_relaxed();
}

// All that touches the sums is forced inline: across a call they would lie in memory.
template <class C>
__device__ __forceinline__ void compute(const Block<C>& block, unsigned warp) {
  const WeightRows<C> rows(block.plan, warp);
  std::conditional_t<C::kTile.goes_by_steps(), StepLoop<C>, StageLoop<C>> mainloop(block, rows);
  if (block.has_cluster()) cute::cluster_wait();
  block.for_each_tile([&](const Work& work) __attribute__((always_inline)) {
    const WeightReader<C> reader(block, work, rows);
    wait_for_previous_kernel();
    Epilogue<C> epilogue(block, work, rows, warp);
    typename C::Sums sums = {};
    mainloop.multiply(work, reader, sums);
    if (exchange(block, warp, sums)) epilogue.write(sums);
  });
}

template <class C>
__global__ void __launch_bounds__(kThreads, C::kBlocksPerUnit) gemm(const __grid_constant__ Params params) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t shared[];
  // The address goes through a shuffle. Otherwise the compiler would read it from a special register in every
  // iteration.
  const auto start = static_cast<uint8_t*>(__cvta_shared_to_generic(broadcast(shared_address(shared), 0)));
  const Block<C> block{params, params.gemm, params.plan, start};
  // The shuffle shows the compiler that the role is the same across a warp.
  const unsigned warp = broadcast(warp_index(), 0);
  set_up(block, warp);

  // The math warps take registers from the others. One thread from each of the three warp groups, taken
  // together, may have 504 registers, or 240 if two blocks share a multiprocessor.
  constexpr int kOtherRegisters = C::kBlocksPerUnit > 1 ? 48 : C::kSumsInPlace ? 40 : 56;
  constexpr int kMathRegisters = ((C::kBlocksPerUnit > 1 ? 240 : 504) - kOtherRegisters) / 2;
  if (warp < kMathWarps) {
    cutlass::arch::warpgroup_reg_alloc<kMathRegisters>();
    compute(block, warp);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<kOtherRegisters>();
    if (warp == kMathWarps) {
      Loader<C>(block).run();
    } else if (warp - kMathWarps <= block.plan.copy_warps) {
      CopyWarp<C>(block, warp - kMathWarps - 1).run();
    }
  }
}

}  // namespace fp8mm::cuda::sm90_registers

// The Hopper GEMM. A block stays on its multiprocessor and works through a list of tiles (scheduler.cuh).
//
//   1 to 3 warp groups  wgmma on each stage (mainloop.cuh), then the epilogue (epilogue.cuh)
//   loader              TMA loads of a and b into a ring of stages (loader.cuh), or copies (gather.cuh)
//   row-scale warp      each tile's row scales, bias and place in d; the table of groups (row_scales.cuh);
//                       the loader's first tiles (look_ahead.cuh)
//   store warp          unless the tile is narrow: TMA for the residual and for d (store_warp.cuh)
//   block-scale warp    the scales that change along k, if there are any (block_scale_warp.cuh)
//   quantising warps    a single row of floats, in place of TMA's loads of a (quantizing_warps.cuh)
//
// There are two ways to hide the epilogue behind another tile's products (turns.cuh). Fast groups may play
// ping-pong: they take tiles in turn. Groups with partial sums divide each tile, and may alternate: they take
// turns at the tensor cores, and issue a tile's first wgmmas before the previous tile's epilogue. tile.hpp
// defines the parts of a tile (strip, chunk, patch), and shared_memory.cuh what lies in shared memory. Below,
// "math" is the groups that work on one tile.
//
//   Barrier             Signalled by                  Awaited by        Means
//   full[stage]         loader's bytes; quantising w. math              the operands are there
//   empty[stage]        math of each sharing block    loader            the stage may be loaded again
//   row_scales_full     row-scale warp                math              the tile's RowScales are there
//   row_scales_empty    math                          row-scale warp    the tile's epilogue is over
//   block_scales_full   block-scale warp, its copies  math              a batch of scales is there
//   block_scales_empty  math                          block-scale warp  the batch has been read
//   buffer_offered      store warp, residual's bytes  math              a store buffer may be filled
//   buffer_filled       math                          store warp        TMA may write it to d
//   exchange_full       bytes from the split's others math              their partial sums are there
//   exchange_empty      math of each block of a split math              the next ones may be sent
//   mainloop_turn[g]    the other group               group g           its last wgmmas are issued
//   epilogue_turn[g]    the other group               group g           its last buffer is filled
//   groups_ready        row-scale warp                every warp        the table of groups is there
//   loads_ready         row-scale warp                loader            with groups: the first TileLoads
//   input_scale_ready   first quantising warp         row-scale warp    the floats' scale is there
//   started             loader, math, block-scale w.  row-scale, store  without groups: those have set up
//   previous_ended      store warp                    loader (polls)    it is too late to prefetch
//   kJoinBarrier        every warp                    all but block-sc. the barriers above are set up
//   kSetUpBarrier       first warp group              block-scale warp  the same
//   kTurnBarriers + g   the other group               group g           its part's wgmmas are issued
//   kQuantizingBarrier  quantising warps              quantising warps  each has left its part of the amax
//
// The weights usually take wgmma's fixed 64-row side, so a tile can be as narrow in m as the batch is. Blocks
// in a cluster share operands by multicast, or split k so that a small problem still fills the device
// (exchange.cuh). Set-up and the first reads of the weights overlap the end of the previous kernel.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "backends/cuda/sm90/block_scale_warp.cuh"
#include "backends/cuda/sm90/epilogue.cuh"
#include "backends/cuda/sm90/exchange.cuh"
#include "backends/cuda/sm90/loader.cuh"
#include "backends/cuda/sm90/mainloop.cuh"
#include "backends/cuda/sm90/quantizing_warps.cuh"
#include "backends/cuda/sm90/row_scales.cuh"
#include "backends/cuda/sm90/store_warp.cuh"

namespace fp8mm::cuda::sm90 {

template <int Count>
__device__ void init(Barrier (&barriers)[Count], uint32_t arrivals) {
#pragma unroll
  for (Barrier& barrier : barriers) barrier.init(arrivals);
}

// Barriers are set up one at a time, and the block waits for that, so four warps share the job. Each takes
// one ring, in a loop that they share, as that is less code to fetch.
template <class C>
__device__ void set_up_barriers(const Block<C>& block, unsigned warp) {
  constexpr int kTileWarps = C::kTileGroups * kGroupWarps;
  Control<C>& control = block.control();
  Barrier* ring = warp == 0   ? control.full
                  : warp == 1 ? control.empty
                  : warp == 2 ? control.buffer_filled
                              : control.buffer_offered;
  const uint32_t arrivals = warp == 0   ? 1 + (block.gathers() || block.quantizes()) * kWarpThreads
                            : warp == 1 ? kTileWarps * block.plan.cluster.sharers()
                            : warp == 2 ? C::kTileThreads
                                        : 1;
#pragma unroll 1
  for (int i = 0; i < (warp < 2 ? block.plan.stages : C::kBuffered * block.plan.buffers); ++i)
    ring[i].init(arrivals);
  if (warp == 2) {
    if constexpr (C::kBlockScales) init(control.block_scales_full, kWarpThreads);
    if constexpr (C::kBlockScales) init(control.block_scales_empty, C::kTileThreads);
    if constexpr (C::kPingpong) init(control.mainloop_turn, kGroupThreads);
    if constexpr (C::kPingpong) init(control.epilogue_turn, kGroupThreads);
    init(control.row_scales_full, kWarpThreads);
    init(control.row_scales_empty, C::kTileThreads);
    control.exchange_full.init(1);
    control.exchange_empty.init(kTileWarps * block.split());
    control.groups_ready.init(kWarpThreads);
    control.loads_ready.init(kWarpThreads);
    control.started.init(2 + C::kBlockScales);
    if constexpr (C::kBuffered) control.previous_ended.init(1);
    if constexpr (C::kCanQuantize) control.input_scale_ready.init(kWarpThreads);
  }
  cutlass::arch::fence_barrier_init();
}

// The math warps needn't wait for the previous kernel, because they touch global memory only after a signal
// from a warp that did wait.
template <class C>
__device__ __forceinline__ void compute(const Block<C>& block, unsigned group, unsigned warp, unsigned lane) {
  if (group == C::kGroups - 1 && warp == kGroupWarps - 1 && cute::elect_one_sync())
    prefetch_maps<C>(block.params);
  if (group == 0 && cute::elect_one_sync()) set_up_barriers(block, warp);
  __syncwarp();
  if (group == 0) block.announce_barriers();
  block.join();
  const MathThread thread{C::kPingpong ? 0 : group, warp, lane};
  Mainloop<C> mainloop(block, thread, group);
  Exchange<C> exchange(block, thread);
  Epilogue<C> epilogue(block, thread, exchange, group);
  TileScheduler<C> tiles(block);
  tiles.await_groups();
  if (threadIdx.x == 0) block.control().started.arrive();
  typename C::Sums sums;
  // Leaves the scheduler at the next tile, and returns whether the epilogue is straight.
  const auto multiply = [&] {
    mainloop.multiply(sums, tiles, epilogue.has_no_rows());
    exchange.trade(sums);
    tiles.advance();
    return epilogue.prepare();
  };
  if constexpr (C::kAlternates) {
    // Only a straight epilogue leaves registers for the next tile's partial sums. The loops are nested so
    // that the compiler sees that none are on their way during any other.
    while (!tiles.done()) {
      mainloop.start(tiles);
      while (multiply()) {
        if (!tiles.done()) mainloop.start(tiles);
        epilogue.template write<true>(sums);
        if (tiles.done()) return cute::warpgroup_wait<0>(), mainloop.end();
      }
      epilogue.template write<false>(sums);
      if (!tiles.done()) exchange.release();
    }
    mainloop.end();
  } else {
    const auto skip_tile = [&] {
      mainloop.skip(tiles.k_tiles());
      epilogue.skip();
      tiles.advance();
    };
    if (C::kPingpong && group == 1) skip_tile();
    while (!tiles.done()) {
      multiply() ? epilogue.template write<true>(sums) : epilogue.template write<false>(sums);
      if (!tiles.done()) exchange.release();
      __syncwarp();
      if constexpr (C::kPingpong) skip_tile();
    }
  }
}

template <class C>
__device__ __forceinline__ void serve(const Block<C>& block, unsigned warp, int lane) {
  if (warp == 0) return Loader<C>(block).run(lane);
  if (warp == 1) return run_row_scale_warp(block, lane);
  if constexpr (C::kBuffered) {
    if (warp == 2) return StoreWarp<C>(block).run(lane);
  }
  if constexpr (C::kBlockScales) {
    run_block_scale_warp(block, lane);
  } else if constexpr (C::kCanQuantize) {
    run_quantizing_warp(block, warp - 2, lane);
  } else {
    block.join();
  }
}

template <class C>
__device__ __forceinline__ void gemm(const Params& params) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t shared[];
  const Block<C> block{params, params.plan, shared};
  // The shuffle shows the compiler that the role is the same across a warp.
  const unsigned warp = __shfl_sync(~0u, threadIdx.x / kWarpThreads, 0), lane = threadIdx.x % kWarpThreads;

  // One thread from each warp group, taken together, may have 512 registers. They are given out in eights.
  constexpr int kServerRegisters = C::kTile.server_registers();
  constexpr int kMathRegisters = (512 - kServerRegisters) / C::kGroups / 8 * 8;
  if (warp >= C::kMathWarps) {
    if constexpr (C::kBorrowsRegisters) cutlass::arch::warpgroup_reg_dealloc<kServerRegisters>();
    serve(block, warp - C::kMathWarps, lane);
  } else {
    if constexpr (C::kBorrowsRegisters) cutlass::arch::warpgroup_reg_alloc<kMathRegisters>();
    compute(block, warp / kGroupWarps, warp % kGroupWarps, lane);
  }
}

}  // namespace fp8mm::cuda::sm90

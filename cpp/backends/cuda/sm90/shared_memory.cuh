// The start of a block's shared memory. The ring of stages, the store buffers, the exchange buffer and the
// table of groups follow it, where the Plan says. kernel.cuh tells who signals each barrier, and who waits.
#pragma once

#include <cutlass/arch/barrier.h>

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm90/config.cuh"
#include "core/matrix.hpp"

namespace fp8mm::cuda::sm90 {

using Barrier = cutlass::arch::ClusterTransactionBarrier;

// The hardware's named barriers, which need no setting up. In a kernel that alternates, group g waits at
// kTurnBarriers + g.
using Named = cutlass::arch::NamedBarrier;
inline constexpr uint32_t kJoinBarrier = 0, kSetUpBarrier = 1, kQuantizingBarrier = 2, kTurnBarriers = 3;

// Arrives at the barrier, whose phase then also waits for the asynchronous copies that this thread has
// started.
__device__ inline void arrive_with_copies(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(&barrier)) : "memory");
  barrier.arrive();
}

// A thread must not end before its copies have.
__device__ inline void wait_for_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Where one tile's results go. Both matrices start at the tile's first element.
struct Target {
  Matrix d;
  Matrix beside;  // The scales of an FP8 d, or else the residual.
  // What is left of d or of the group. A cluster can hang over the edge, so these may be negative.
  int rows, cols;
  int mapped_rows;  // TMA may write the patches that end within these rows.
};

// Where TMA reads this block's share of one operand's tile.
struct Source {
  uint32_t map;  // The tensor map's offset in Params, or 0 if there is nothing to load.
  int row, matrix;
};

// What the loader needs for one tile.
struct alignas(16) TileLoads {
  Source a, b;
  int bytes;  // What each stage receives.
  int meta_row;
};
inline constexpr unsigned kKnownTiles = 16;  // The tiles that the loader knows at a time.

// What the epilogue needs for one tile.
template <class C>
struct alignas(16) RowScales {
  float a[C::kM], b[C::kN], bias[C::kWeightRows];
  Target target;
};

// A ring of batches of blocks along k. The activations have an entry for each row. The weights have two
// entries for each segment, a gate's and an up's, or else one for each row. The two arrays are laid out
// differently because a thread reads two separate rows of b, but neighbouring rows of a.
template <class C>
struct alignas(16) BlockScales {
  float b[C::kN][C::kBScalePitch];
  float a[C::kScaleBatches * kScaleBatch][C::kAScalePitch];
};

// What each quantising warp has found of the row, and the row's scale.
struct alignas(16) Quantizing {
  float amax[kQuantizingWarps], squares[kQuantizingWarps];
  float scale;
};

template <class C>
struct alignas(16) Control {
  Barrier full[kMaxStages], empty[kMaxStages];
  Barrier buffer_offered[kMaxStoreBuffers], buffer_filled[kMaxStoreBuffers];
  Barrier block_scales_full[3], block_scales_empty[3];
  Barrier row_scales_full[2], row_scales_empty[2];
  Barrier mainloop_turn[2], epilogue_turn[2];
  Barrier exchange_full, exchange_empty;
  Barrier groups_ready, loads_ready, input_scale_ready;
  Barrier started, previous_ended;
  TileLoads tile_loads[kKnownTiles];
  Quantizing quantizing;
  RowScales<C> row_scales[2];
  uint32_t gathered_offsets[C::kCanGather ? C::kN : 1];

  // In a kernel with block scales, their ring follows this struct.
  __device__ BlockScales<C>& block_scales() { return *reinterpret_cast<BlockScales<C>*>(this + 1); }
};

// A position in a ring of buffers.
struct Cursor {
  int index = 0;
  uint32_t phase = 0;

  __device__ void advance(int size) {
    if (++index == size) {
      index = 0;
      phase ^= 1;
    }
  }

  __device__ void skip(unsigned steps, unsigned size) {
    const unsigned laps = (index + steps) / size;
    index += steps - laps * size;
    phase ^= laps & 1;
  }
};

}  // namespace fp8mm::cuda::sm90

// One thread block: its place in the cluster, and where things lie in its shared memory.
#pragma once

#include <cute/arch/cluster_sm90.hpp>

#include "backends/cuda/sm90/params.hpp"
#include "backends/cuda/sm90/shared_memory.cuh"

namespace fp8mm::cuda::sm90 {

__device__ inline int exponent_of(int power_of_two) { return __ffs(power_of_two) - 1; }

template <class C>
struct Block {
  static_assert(sizeof(Control<C>) + C::kTile.block_scale_bytes() <= C::kControlBytes);

  const Params& params;
  const Plan& plan;
  uint8_t* shared;

  // Every warp calls this once, or else join_without_waiting() and await_barriers(). Afterwards the barriers
  // of all blocks in the cluster are set up.
  __device__ void join() const {
    Named::sync(threads(), kJoinBarrier);
    if (plan.cluster.blocks() > 1) cute::cluster_arrive_relaxed(), cute::cluster_wait();
  }

  // The block-scale warp has much to work out first. It lets the others go on at once, and later waits for
  // this block's barriers alone, which the first warp group announces.
  __device__ void join_without_waiting() const {
    Named::arrive(threads(), kJoinBarrier);
    if (plan.cluster.blocks() > 1) cute::cluster_arrive_relaxed();
  }
  __device__ void await_barriers() const {
    Named::sync(kGroupThreads + kWarpThreads, kSetUpBarrier);
    if (plan.cluster.blocks() > 1) cute::cluster_wait();
  }
  __device__ void announce_barriers() const {
    if constexpr (C::kBlockScales) Named::arrive(kGroupThreads + kWarpThreads, kSetUpBarrier);
  }

  // A multiprocessor fetches code for all its warps at about two cycles an instruction, which is most of what
  // a block's start takes. So the warps that only serve the epilogue wait here until the others have set up.
  // With groups, every warp waits for their table instead.
  __device__ void await_start() const {
    if (!plan.groups) control().started.wait(0);
  }

  __device__ int threads() const { return quantizes() ? C::kMostThreads : C::kThreads; }
  __device__ Control<C>& control() const { return *reinterpret_cast<Control<C>*>(shared); }
  // A stage holds b's boxes one after the other, then a's, then the 2:4 metadata.
  __device__ uint8_t* b_tile(int stage) const { return shared + C::kControlBytes + stage * C::kStageBytes; }
  __device__ uint8_t* a_tile(int stage) const { return b_tile(stage) + C::kN * C::kBRowBytes; }
  __device__ uint8_t* meta(int stage, int strip) const {
    return a_tile(stage) + C::kM * C::kK + strip * (C::kK / kMetaCols) * kMmaN * kMetaBytes;
  }
  // A store buffer holds one patch from each group that works on the tile.
  __device__ uint8_t* patch(int buffer, int group) const {
    return shared + plan.buffers_offset + (buffer * C::kTileGroups + group) * plan.patch_bytes;
  }

  // The problem's size: the rows of the activations and of the weights.
  __device__ Place extent() const { return C::place({params.a.rows, params.b.rows}); }
  __device__ int gate_rows() const {
    return C::kCanGate ? (C::kTransposed ? params.a : params.b).gate_rows : 0;
  }
  __device__ int tile_n() const { return C::kBuffered ? C::kN : plan.tile_n; }
  __device__ bool gathers() const { return C::kCanGather && plan.gathers; }
  __device__ bool quantizes() const { return C::kCanQuantize && plan.quantizes; }
  // The column of d that a row of the weights, as tiles see them, goes to.
  __device__ int d_col(int weight_row) const { return weight_row >> (gate_rows() != 0); }

  // The position in the cluster, whose x, y and z are n, m and the split.
  __device__ int rank_n() const { return blockIdx.x & (plan.cluster.n - 1); }
  __device__ int rank_m() const { return blockIdx.y; }
  __device__ int rank_k() const { return C::kPingpong ? 0 : blockIdx.z; }
  __device__ int split() const { return C::kPingpong ? 1 : plan.cluster.split; }
  __device__ int first_sharer() const { return rank_k() * plan.cluster.sharers(); }

  __device__ int first_k_tile() const { return plan.k_tiles[rank_k()]; }
  __device__ int k_tiles() const { return plan.k_tiles[rank_k() + 1] - first_k_tile(); }

  // The chunks of each tile that this block writes to d.
  __device__ int first_chunk() const { return rank_k() * plan.owned_chunks; }
  __device__ int chunks() const {
    return C::kPingpong ? C::kChunks : max(0, min(plan.owned_chunks, C::kChunks - first_chunk()));
  }
};

}  // namespace fp8mm::cuda::sm90

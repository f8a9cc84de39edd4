// What the warps of one thread block share: its shared memory, its ring of stages and its list of tiles.
#pragma once

#include <cutlass/arch/barrier.h>

#include <cute/arch/cluster_sm90.hpp>

#include "backends/cuda/sm90/params.hpp"

namespace fp8mm::cuda::sm90 {

using Barrier = cutlass::arch::ClusterTransactionBarrier;

__device__ inline int exponent_of(int power_of_two) { return __ffs(power_of_two) - 1; }

// A Tile as a type.
template <int M, int N, int K, int Groups, bool Fast, fp8mm_type AFormat>
struct Config {
  static constexpr Tile kTile{M, N, K, Groups, Fast, AFormat};
  static constexpr int kM = M, kN = N, kK = K, kSlices = kTile.slices(), kGroups = Groups;
  static constexpr bool kFast = Fast;
  static constexpr fp8mm_type kAFormat = AFormat;
  static constexpr int kStrips = kTile.strips(), kChunks = kTile.chunks();
  static constexpr int kStageBytes = kTile.stage_bytes(), kControlBytes = kTile.control_bytes();
  static constexpr int kChunkRows = kTile.chunk_rows(), kThreads = kTile.threads();
  static constexpr bool kStaged = kTile.staged(), kBorrowsRegisters = kTile.borrows_registers();
  static constexpr int kBlocksPerUnit = kTile.pairs_up() ? 2 : 1;
  static constexpr int kMathWarps = Groups * kGroupWarps;

  // A thread's part of the tile. Value 4 * band + i is at row 8 * band + 2 * (lane % 4) + i % 2 of d, and at
  // column 16 * warp + lane / 4 + 8 * (i / 2) of its strip.
  using Sums = float[kStrips][M / 2];
  // The same for one chunk of one strip.
  static constexpr int kBoxBytes = kChunkRows * kSwizzleBytes;
  static constexpr int kChunkBands = kChunkRows / kBandRows;
  using Chunk = float4[kChunkBands];

  __device__ static float4 band(const Sums& sums, int strip, int chunk, int band) {
    const float* sum = &sums[strip][4 * (chunk * kChunkBands + band)];
    return {sum[0], sum[1], sum[2], sum[3]};
  }
};

// d from a tile's first element on. A cluster can hang over the edge, so the counts may be negative.
struct Target {
  Matrix d;
  int rows, cols;
};

// The start of shared memory. The ring, the staging slots and the exchange buffer follow.
template <class C>
struct Control {
  Barrier full[kMaxStages], empty[kMaxStages];
  Barrier slot_full[kMaxSlots], slot_empty[kMaxSlots];
  Barrier scales_full, scales_empty;
  Barrier exchange_full, exchange_empty;
  Target target;
  float a_scale[C::kM], b_scale[C::kN], bias[C::kN];
};

// A position in the ring of stages, or of slots.
struct Cursor {
  int stage = 0;
  uint32_t phase = 0;

  __device__ void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

// A first row and column.
struct Origin {
  int m, n;
};

template <class C>
struct Block {
  static_assert(sizeof(Control<C>) <= C::kControlBytes);

  const Params& params;
  const Plan& plan;
  uint8_t* shared;

  // Every warp calls this once. Afterwards the barriers of all blocks in the cluster are set up.
  __device__ void join() const {
    cutlass::arch::NamedBarrier::sync(C::kThreads, 0);
    if (plan.cluster.blocks() > 1) {
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }
  }

  __device__ Control<C>& control() const { return *reinterpret_cast<Control<C>*>(shared); }
  // Each holds its slices one after the other.
  __device__ uint8_t* b_tile(int stage) const { return shared + C::kControlBytes + stage * C::kStageBytes; }
  __device__ uint8_t* a_tile(int stage) const { return b_tile(stage) + C::kN * C::kK; }

  // The position in the cluster, whose x, y and z are n, m and the split.
  __device__ int rank_n() const { return blockIdx.x & (plan.cluster.n - 1); }
  __device__ int rank_m() const { return blockIdx.y; }
  __device__ int rank_k() const { return blockIdx.z; }
  __device__ int first_sharer() const { return rank_k() * plan.cluster.sharers(); }

  __device__ int first_k_tile() const { return rank_k() * plan.k_share; }
  __device__ int k_tiles() const { return min(plan.k_share, plan.k_tiles - first_k_tile()); }

  // The chunks of each tile that this block writes to d.
  __device__ int first_chunk() const { return rank_k() * plan.owned_chunks; }
  __device__ int chunks() const { return max(0, min(plan.owned_chunks, C::kChunks - first_chunk())); }

  // A slot holds one chunk of one strip of each group, as swizzled boxes side by side.
  __device__ uint8_t* slot(int index, int element_bytes) const {
    return shared + plan.staging_offset + index * C::kChunkRows * C::kGroups * kMmaN * element_bytes;
  }

  __device__ int first_work() const { return blockIdx.x >> exponent_of(plan.cluster.n); }
  __device__ int work_count() const { return plan.work_m * plan.work_n; }
  __device__ bool is_last(int work) const { return work + plan.clusters >= work_count(); }

  // Odd panels run backwards, so each starts on the rows of b that the one before left in the cache.
  __device__ Origin origin(uint32_t work) const {
    const uint32_t panel = work / (plan.panel * plan.work_n), within = work % (plan.panel * plan.work_n);
    const uint32_t height = min(plan.panel, plan.work_m - static_cast<int>(panel) * plan.panel);
    const int m = panel * plan.panel + within % height;
    const int n = panel % 2 ? plan.work_n - 1 - within / height : within / height;
    return {(m * plan.cluster.m + rank_m()) * C::kM, (n * plan.cluster.n + rank_n()) * C::kN};
  }
};

// Where a thread that multiplies sits.
struct MathThread {
  unsigned group, warp, lane;  // The warp counts within its group.

  __device__ unsigned in_group() const { return warp * kWarpThreads + lane; }
};

// The offset of 16-byte unit `unit` of row `row` in a tile with the 128-byte swizzle.
__device__ inline unsigned swizzled(unsigned row, unsigned unit) {
  return row * kSwizzleBytes + (unit ^ (row % kSwizzleRows)) * 16;
}

}  // namespace fp8mm::cuda::sm90

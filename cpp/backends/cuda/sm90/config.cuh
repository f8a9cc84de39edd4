// A Tile as a type, and how its sums lie in the registers of the threads that multiply.
#pragma once

#include "backends/cuda/sm90/tile.hpp"

namespace fp8mm::cuda::sm90 {

// A position along a's rows and b's.
struct Origin {
  int m, n;
};

// A position along the activations' rows and the weights'. Without a gate, that is a position in d.
struct Place {
  int row, col;
};

template <Kind TheKind, bool Transposed, int M, int N, int K, int Groups, bool Pingpong, bool Fast,
          bool TakesE5m2>
struct Config {
  static constexpr Tile kTile{TheKind, Transposed, M, N, K, Groups, Pingpong, Fast, TakesE5m2};
  static constexpr bool kSparse = kTile.sparse(), kBlockScales = kTile.block_scales();
  static constexpr bool kTransposed = Transposed, kPingpong = Pingpong, kFast = Fast, kTakesE5m2 = TakesE5m2;
  static constexpr int kM = M, kN = N, kK = K, kMmaM = kTile.mma_m(), kPartials = kTile.partials();
  static constexpr int kActivationRows = kTile.activation_rows(), kWeightRows = kTile.weight_rows();
  static constexpr int kGroups = Groups, kMathWarps = Groups * kGroupWarps, kStrips = kTile.strips();
  static constexpr int kTileGroups = kTile.tile_groups(), kTileThreads = kTileGroups * kGroupThreads;
  static constexpr int kBRowBytes = kTile.b_row_bytes(), kBBoxBytes = kTile.b_box_bytes();
  static constexpr int kMetaBytes = kTile.meta_bytes(), kStageBytes = kTile.stage_bytes();
  static constexpr int kControlBytes = kTile.control_bytes();
  static constexpr int kChunks = kTile.chunks(), kChunkRows = kTile.chunk_rows();
  static constexpr int kChunkFragments = kChunkRows / kFragmentRows;
  static constexpr int kPatchRows = kTile.patch_rows(), kPatchCols = kTile.patch_cols();
  static constexpr int kSegmentRows = kTile.segment_rows(), kScaleBatches = kTile.scale_batches();
  static constexpr int kAScalePitch = kTile.a_scale_pitch(), kBScalePitch = kTile.b_scale_pitch();
  static constexpr bool kCanGate = kTile.can_gate(), kCanWriteFp8 = kTile.can_write_fp8();
  static constexpr bool kCanWriteSparse = kTile.can_write_sparse(),
                        kSparseScales = kTile.takes_sparse_scales();
  static constexpr bool kCanGather = kTile.can_gather(), kCanQuantize = kTile.can_quantize();
  static constexpr bool kBuffered = kTile.buffered(), kBorrowsRegisters = kTile.borrows_registers();
  static constexpr bool kAlternates = kTile.alternates();
  static constexpr int kThreads = kTile.threads(false), kMostThreads = kTile.threads(kCanQuantize);
  static constexpr int kBlocksPerUnit = kTile.pairs_up() ? 2 : 1;

  // A thread's part of the tile. Sum 4 * fragment + i is at row 8 * fragment + 2 * (lane % 4) + i % 2 of a,
  // and at row 16 * warp + lane / 4 + 8 * (i / 2) of its strip of b.
  using Sums = float[kStrips][M / 2];
  // The fragments of one chunk of one strip.
  using Chunk = float4[kChunkFragments];

  __device__ static float4 fragment(const Sums& sums, int strip, int chunk, int fragment) {
    const float* sum = &sums[strip][4 * (chunk * kChunkFragments + fragment)];
    return {sum[0], sum[1], sum[2], sum[3]};
  }

  __host__ __device__ static constexpr Place place(Origin at) {
    return Transposed ? Place{at.n, at.m} : Place{at.m, at.n};
  }
};

// Where a thread that multiplies sits among those that work on its tile.
struct MathThread {
  static constexpr int kWarpRows = kMmaN / kGroupWarps;  // The rows of a strip that one warp holds.

  unsigned group, warp, lane;  // `warp` counts within its group.

  __device__ unsigned in_tile() const { return group * kGroupThreads + warp * kWarpThreads + lane; }
  // The thread's first row of a within a fragment, and of b within a strip.
  __device__ int m() const { return 2 * (lane % 4); }
  __device__ int n() const { return kWarpRows * warp + lane / 4; }
};

// The stored row of the weights that tiles see as row `row`. `gate_rows` is half of their rows under a gate,
// and otherwise 0.
__device__ inline int stored_row(unsigned row, int gate_rows) {
  if (!gate_rows) return row;
  return row / (2 * kGateRows) * kGateRows + row % kGateRows + (row & kGateRows ? gate_rows : 0);
}

}  // namespace fp8mm::cuda::sm90

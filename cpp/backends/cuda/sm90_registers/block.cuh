// One thread block: where things lie in its shared memory, and the tiles that it works through.
#pragma once

#include <cutlass/arch/barrier.h>

#include "backends/cuda/sm90_registers/params.hpp"
#include "backends/gpu/tiling.hpp"
#include "backends/gpu/warp.cuh"

namespace fp8mm::cuda::sm90_registers {

// Each instance adds Atoms, a tuple of its wgmma instructions.
template <int M, int N, fp8mm_type Input>
struct Config {
  static constexpr Tile kTile{M, N, Input};
  static constexpr int kM = M, kN = N, kK = kTile.k(), kSteps = kTile.steps();
  static constexpr fp8mm_type kInput = Input;
  static constexpr bool kWeightOnly = kTile.weight_only(), kNarrow = kTile.narrow();
  static constexpr int kBlocksPerUnit = kTile.blocks_per_unit();
  static constexpr bool kSparse = kWeightOnly && kNarrow,
                        kReadsPairs = kWeightOnly && !kNarrow;  // See weights.cuh.
  static constexpr bool kSumsInPlace = kTile.sums_in_place();
  static constexpr int kUnalignedPitch = kTile.unaligned_pitch(), kScaleFloats = kTile.scale_floats();
  static constexpr int kABytes = kTile.a_bytes(), kControlBytes = kTile.control_bytes();

  // Sum 4 * i + 2 * half + j belongs to row 8 * i + 2 * (lane % 4) + j of a, and to the thread's row `half`
  // of the weights (WeightRows).
  using Sums = float[M / 2];
};

// Keeps the compiler from working a value out again at every use.
__device__ inline int opaque(int value) { return shuffle(value, lane_index()); }

// Where a piece of a line lies. Lines of 128 bytes permute their eight pieces, and pairs of lines of 64 bytes
// their four.
template <int LineBytes>
__device__ int swizzled(int line, int piece) {
  const int start = line * LineBytes;
  return start + (piece ^ start / kSwizzleBytes % (LineBytes / kPieceBytes)) * kPieceBytes;
}

using Barrier = cutlass::arch::ClusterTransactionBarrier;

template <class C>
struct Control {
  Barrier full[kMaxStages], empty[kMaxStages], inbox_full;
  alignas(kVectorBytes) float chunks[kMathWarps][kChunkRows * kChunkPitch];
};

// A place in the ring.
struct Cursor {
  int index = 0;
  uint32_t phase = 0;

  __device__ void advance(int stages, int steps = 1) {
    if ((index += steps) >= stages) index -= stages, phase ^= 1;
  }
};

// One tile.
struct Work {
  int first_row, rows;     // The tile's rows of a and d.
  int first_col;           // The tile's first column of d.
  int a_matrix, b_matrix;  // As in TileRows.
  int k_tiles;             // This block's share of k. Past the last group it is 0, and d becomes zero.
  bool is_last;
};

template <class C>
struct Block {
  static_assert(sizeof(Control<C>) <= C::kControlBytes);

  const Params& params;
  const Gemm& gemm;
  const Plan& plan;
  uint8_t* shared;

  __device__ Control<C>& control() const { return *reinterpret_cast<Control<C>*>(shared); }
  __device__ uint8_t* a_tile(int stage) const { return shared + C::kControlBytes + stage * plan.stage_bytes; }
  __device__ uint8_t* b_tile(int stage) const { return a_tile(stage) + C::kABytes; }
  // A stage's scales of b and of a have a row for every step. Only the rows of steps that begin a slice are
  // filled.
  __device__ float* b_scales(int stage) const {
    return reinterpret_cast<float*>(shared + plan.scales_offset) + stage * C::kScaleFloats;
  }
  __device__ float* a_scales(int stage) const { return b_scales(stage) + C::kSteps * C::kN; }

  __device__ int rank() const { return blockIdx.y; }
  // This block's place in its pair, or 0 without pairs.
  __device__ int side() const { return blockIdx.x & is_paired(); }
  __device__ bool is_paired() const { return !C::kNarrow && plan.paired; }
  __device__ bool is_folded() const { return C::kBlocksPerUnit > 1 && plan.folded; }
  __device__ bool has_cluster() const { return plan.split > 1 || is_paired(); }
  __device__ int first_k() const { return plan.k_tiles[rank()] * C::kK; }

  // The row of b in a row of the tile, or the last row for those past it. Under a gate, the first half of the
  // tile holds gates and the second their ups.
  __device__ uint32_t b_row(const Work& work, int row) const {
    return min(work.first_col + row + (row >= C::kN / 2 ? plan.to_second_half : 0),
               static_cast<int>(gemm.n) - 1);
  }

  // Each warp follows the list of tiles on its own, so none waits to be told.
  template <class Body>
  __device__ __forceinline__ void for_each_tile(Body&& body) const {
    if (gemm.routing.sizes.type) wait_for_previous_kernel();
#pragma unroll 1
    for (uint32_t index = blockIdx.x >> is_paired(); index < plan.tiles(); index += plan.clusters) {
      const uint32_t per_panel = plan.panel * plan.col_tiles, within = index % per_panel;
      const uint32_t top = index / per_panel * plan.panel, height = min(plan.panel, plan.row_tiles - top);
      const TileRows rows = find_tile_rows(Thread(), gemm, top + within % height, C::kM);
      if (rows.empty()) continue;
      const int first = rows.first;
      body(Work{first, min(static_cast<int>(rows.end) - first, C::kM),
                static_cast<int>((within / height << is_paired()) + side()) *
                    (C::kN >> (plan.gated || is_folded())),
                rows.a_matrix, rows.b_matrix,
                rows.past_groups ? 0 : plan.k_tiles[rank() + 1] - plan.k_tiles[rank()],
                index + plan.clusters >= plan.tiles()});
    }
  }
};

}  // namespace fp8mm::cuda::sm90_registers

// The selective GEMM. A cluster takes a tile of d, and its blocks split k. Each block lists the columns where
// a is not zero (needed.cuh). Each of its warps copies bundles of those columns through a ring of its own in
// shared memory (gather.cuh), and multiplies them (sums.cuh). The sums are then added in a fixed order: first
// those of a block's warps, and then those of the blocks, which each own a share of the tile and receive the
// others' sums for it (inbox.cuh).
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/selective/inbox.cuh"
#include "backends/cuda/selective/scales.cuh"
#include "backends/cuda/selective/sums.cuh"

namespace fp8mm::cuda::selective {

struct Params {
  Gemm gemm;
  int tile_rows;
  uint32_t row_tiles, column_tiles;
};

inline constexpr int kStages = 4;

// How many blocks share a multiprocessor. The sums of a taller tile take too many registers for two.
constexpr int resident_blocks(int rows) { return rows == kMmaCols ? 2 : 1; }

template <int Rows>
struct alignas(128) Shared {
  union {
    Stage<Rows> ring[kStages];
    Partials<Rows> partials;
  } warps[kWarps];
  Needed needed;
  Inbox<Rows * kRowFours + kMaxCluster> inbox;
  Tables tables;
  Scales scales;
};

template <bool E4m3, int Rows, class Bits>
__device__ void stream(const Gemm& gemm, const Gatherer<Rows, Bits>& gatherer, Shared<Rows>& shared,
                       Sums<Rows, Bits>& sums) {
  Stage<Rows>* const ring = shared.warps[warp_index()].ring;
  // The first kStages iterations only fill the ring.
#pragma unroll 1
  for (int bundle = warp_index() - kStages * kWarps, stage = 0; gatherer.has(bundle); bundle += kWarps) {
    if (bundle >= 0) {
      wait_for_copies<kStages - 1>();
      __syncwarp();
      sums.template add<E4m3>(gemm, gatherer, bundle, ring[stage], shared.tables);
      __syncwarp();
    }
    gatherer.start(bundle + kStages * kWarps, ring[stage]);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}

// Leaves each warp's sums in its partials.
template <int Rows, class Bits>
__device__ void multiply_tile(const Gemm& gemm, const Tile& tile, Shared<Rows>& shared) {
  // After the first round, the sums leave fewer registers for loads.
  constexpr int kFirstLoads = Rows == kMmaCols || sizeof(Bits) == 1 ? 16 : 32,
                kLaterLoads = sizeof(Bits) == 1 ? 2 : 4;
  const ScaleBits scale_bits(gemm, tile);
  int count = Scanner<Bits, kFirstLoads>(gemm, tile, 0).list(shared.needed);
  scale_bits.store(gemm, shared.scales);
  Sums<Rows, Bits> sums;
  for (uint32_t first_col = 0;;) {
    const Gatherer<Rows, Bits> gatherer(gemm, tile, first_col, shared.needed, count);
    if (gemm.b.type == FP8MM_E4M3) {
      stream<true>(gemm, gatherer, shared, sums);
    } else {
      stream<false>(gemm, gatherer, shared, sums);
    }
    first_col += tile.blocks * kRoundCols;
    if (first_col >= gemm.k) break;
    count = Scanner<Bits, kLaterLoads>(gemm, tile, first_col).list(shared.needed);
  }
  sums.store(shared.warps[warp_index()].partials, tile.rows);
}

template <int Rows>
__device__ void add_up_and_store(const Gemm& gemm, const Tile& tile, uint32_t turn, Shared<Rows>& shared) {
  const uint32_t fours = tile.rows * kRowFours, share = (fours + tile.blocks - 1) / tile.blocks;
  const int own = min(static_cast<int>(fours - tile.rank * share), static_cast<int>(share));
  if (threadIdx.x == 0) shared.inbox.expect(max(own, 0) * (tile.blocks - 1));
  __syncthreads();
#pragma unroll 1
  for (uint32_t four = threadIdx.x; four < fours; four += kThreads) {
    float4 sum = {};
#pragma unroll
    for (auto& warp : shared.warps) {
      const float4 part = warp.partials.at(four / kRowFours, four % kRowFours);
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    const int owner = four / share, place = tile.rank * share + four % share;
    if (owner == tile.rank) {
      shared.inbox.fours[place] = sum;
    } else {
      shared.inbox.send(owner, place, sum);
    }
  }
  __syncthreads();
  shared.inbox.receive(turn);

  const float* parts = &shared.inbox.fours[0].x;
  const Scales& scales = shared.scales;
#pragma unroll 1
  for (int i = threadIdx.x; i < 4 * own; i += kThreads) {
    float sum = 0.0f;
#pragma unroll
    for (int rank = 0; rank < kMaxCluster; ++rank) {
      if (rank < tile.blocks) sum += parts[4 * rank * share + i];
    }
    const uint32_t index = 4 * tile.rank * share + i, row = index / kTileN, col = index % kTileN;
    if (tile.first_n + col < gemm.n) {
      const int m = tile.first_row + row, n = tile.first_n + col;
      const float value = scale_sum(sum, scales.a_scale[row], scales.b_scale[col], scales.bias[col]);
      store_float(gemm.d, m, n, finish(FP8MM_NO_ACTIVATION, value, 0.0f, load_residual(gemm, 0, m, n)));
    }
  }
}

// The grid's x runs over the blocks of a cluster, y over tiles of rows and z over tiles of columns.
template <int Rows, class Bits>
__device__ void multiply_tiles(const Params& params) {
  extern __shared__ __align__(128) char memory[];
  auto& shared = *reinterpret_cast<Shared<Rows>*>(memory);
  const Gemm& gemm = params.gemm;
  static_assert(kThreads == kCodes);
  if (sizeof(Bits) == 1) shared.tables.a[threadIdx.x] = decode(threadIdx.x, gemm.a.type);
  if (gemm.b.type != FP8MM_E4M3) shared.tables.b[threadIdx.x] = decode(threadIdx.x, gemm.b.type);
  if (threadIdx.x == 0) shared.inbox.prepare();
  let_next_kernel_start();
  wait_for_previous_kernel();

  uint32_t turn = 0;
  for (uint32_t across = blockIdx.z; across < params.column_tiles; across += gridDim.z) {
    for (uint32_t down = blockIdx.y; down < params.row_tiles; down += gridDim.y, ++turn) {
      const int first_row = down * params.tile_rows;
      const Tile tile{first_row, min(params.tile_rows, static_cast<int>(gemm.m - first_row)),
                      static_cast<int>(across * kTileN), static_cast<int>(blockIdx.x),
                      static_cast<int>(gridDim.x)};
      shared.inbox.open();
      multiply_tile<Rows, Bits>(gemm, tile, shared);
      shared.inbox.wait_until_all_open();
      add_up_and_store(gemm, tile, turn, shared);
    }
  }
}

// Older GPUs have no clusters, and are not offered the kernel.
template <int Rows, class Bits>
__global__ void __launch_bounds__(kThreads, resident_blocks(Rows))
    multiply(const __grid_constant__ Params params) {
#if __CUDA_ARCH__ >= 900
  multiply_tiles<Rows, Bits>(params);
#endif
}

}  // namespace fp8mm::cuda::selective

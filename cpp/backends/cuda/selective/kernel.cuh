// The selective GEMM. A cluster takes a tile of d, and its blocks split k. Each lists the columns that it
// needs, and its warps stream bundles of them through rings of their own. The sums then meet in a fixed
// order: those of the warps within a block, and those of the blocks in the one that owns that share of the
// tile.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/selective/inbox.cuh"
#include "backends/cuda/selective/sums.cuh"

namespace fp8mm::cuda::selective {

struct Params {
  Gemm gemm;
  int tile_rows;
  uint32_t row_tiles, column_tiles;
};

struct Factors {
  float a_scale[kTileN], b_scale[kTileN], bias[kTileN];
};

// Small enough for two blocks on a multiprocessor.
template <int Rows>
struct alignas(128) Shared {
  static constexpr int kStages = Rows == kMmaCols ? 4 : 3;

  union {
    Stage<Rows> ring[kStages];
    Partials<Rows> partials;
  } warps[kWarps];
  Needed needed;
  Inbox<Rows * kRowFours + kMaxCluster> inbox;
  Tables tables;
  Factors factors;
};

// A thread's entries of Factors. They are asked for first and used last, so that nothing waits for them.
class FactorBits {
 public:
  __device__ FactorBits(const Gemm& gemm, const Tile& tile) {
    const auto load = [](const Matrix& from, int64_t index) {
      return from.type ? load_bits(from.data, from.type, index) : 0;
    };
    const int64_t row = tile.first_row + threadIdx.x, n = tile.first_n + threadIdx.x;
    if (threadIdx.x < tile.rows) a_scale_ = load(gemm.a_scale.values, row * gemm.a_scale.values.row_stride);
    if (threadIdx.x < kTileN && n < gemm.n) {
      b_scale_ = load(gemm.b_scale.values, n * gemm.b_scale.values.row_stride);
      bias_ = load(gemm.bias, n * gemm.bias.col_stride);
    }
  }

  __device__ void store(const Gemm& gemm, Factors& factors) const {
    if (threadIdx.x >= kTileN) return;
    const fp8mm_type a_type = gemm.a_scale.values.type;
    factors.a_scale[threadIdx.x] = a_type ? to_float(a_scale_, a_type) : 1.0f;
    factors.b_scale[threadIdx.x] = to_float(b_scale_, gemm.b_scale.values.type);
    factors.bias[threadIdx.x] = to_float(bias_, gemm.bias.type);
  }

 private:
  uint32_t a_scale_ = 0, b_scale_ = 0, bias_ = 0;
};

template <int Rows, bool E4m3>
__device__ void stream(const Gemm& gemm, const Gatherer<Rows>& gatherer, Shared<Rows>& shared,
                       Sums<Rows, E4m3>& sums) {
  constexpr int kStages = Shared<Rows>::kStages;
  Stage<Rows>* const ring = shared.warps[warp_index()].ring;
  // The first turns only fill the ring.
#pragma unroll 1
  for (int bundle = warp_index() - kStages * kWarps, stage = 0; gatherer.has(bundle); bundle += kWarps) {
    if (bundle >= 0) {
      wait_for_copies<kStages - 1>();
      __syncwarp();
      sums.add(gatherer, bundle, ring[stage], gemm.a.type, shared.tables);
      __syncwarp();
    }
    gatherer.start(bundle + kStages * kWarps, ring[stage]);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}

// Leaves each warp's sums in its partials.
template <int Rows, bool E4m3>
__device__ void multiply_tile(const Gemm& gemm, const Tile& tile, Shared<Rows>& shared) {
  // After the first round, the sums leave fewer registers for loads.
  constexpr int kFirstLoads = 16, kLaterLoads = 4;
  int count = list_needed<kFirstLoads>(gemm, tile, 0, shared.needed);
  Sums<Rows, E4m3> sums;
  for (uint32_t first_col = 0;;) {
    stream(gemm, Gatherer<Rows>(gemm, tile, first_col, shared.needed, count), shared, sums);
    first_col += tile.blocks * kRoundCols;
    if (first_col >= gemm.k) break;
    count = list_needed<kLaterLoads>(gemm, tile, first_col, shared.needed);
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
  const Factors& factors = shared.factors;
#pragma unroll 1
  for (int i = threadIdx.x; i < 4 * own; i += kThreads) {
    float sum = 0.0f;
#pragma unroll
    for (int rank = 0; rank < kMaxCluster; ++rank) {
      if (rank < tile.blocks) sum += parts[4 * rank * share + i];
    }
    const uint32_t index = 4 * tile.rank * share + i, row = index / kTileN, col = index % kTileN;
    if (tile.first_n + col < gemm.n) {
      store_float(gemm.d, tile.first_row + row, tile.first_n + col,
                  fmaf(sum * factors.a_scale[row], factors.b_scale[col], factors.bias[col]));
    }
  }
}

// The grid's x runs over the blocks of a cluster, y over tiles of rows and z over tiles of columns.
template <int Rows, bool E4m3>
__global__ void __launch_bounds__(kThreads, 2) multiply(const __grid_constant__ Params params) {
  extern __shared__ __align__(128) char memory[];
  auto& shared = *reinterpret_cast<Shared<Rows>*>(memory);
  const Gemm& gemm = params.gemm;
  static_assert(kThreads == kCodes);
  if (is_fp8(gemm.a.type)) shared.tables.a[threadIdx.x] = decode(threadIdx.x, gemm.a.type);
  if constexpr (!E4m3) {
    const float value = decode(threadIdx.x, gemm.b.type);
    shared.tables.b[threadIdx.x] = value;
    shared.tables.finite_b[threadIdx.x] = is_finite(value) ? value : 0.0f;
  }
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
      const FactorBits factor_bits(gemm, tile);
      multiply_tile<Rows, E4m3>(gemm, tile, shared);
      shared.inbox.wait_until_all_open();
      factor_bits.store(gemm, shared.factors);
      add_up_and_store(gemm, tile, turn, shared);
    }
  }
}

}  // namespace fp8mm::cuda::selective

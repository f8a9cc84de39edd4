// The dense GEMM for Ampere and Ada. All threads of a block copy stages of a and b, still in FP8, into a ring
// in shared memory, several ahead of the one in use. Each warp then reads its part of a stage into registers,
// where Ampere widens it to float16, and multiplies with b on the instruction's 16-row side, so that a may
// have as few as 8 rows. In decode the tiles are narrow and long and the warps split k, so that every
// multiprocessor streams weights. Blocks may split k too: each part then has its own matrix of d, and
// combine.cu adds them.
#pragma once

#include "backends/cuda/dependent_launch.cuh"

#include "backends/cuda/sm80/ring.cuh"
#include "backends/cuda/sm80/stores.cuh"
#include "backends/cuda/tile_scales.cuh"

namespace fp8mm::cuda::sm80 {

template <class Config>
class Block {
 public:
  __device__ Block(const Gemm& gemm, uint8_t* shared, const TileRows& rows, uint32_t first_n)
      : gemm_(gemm),
        ring_(shared),
        scales_(*reinterpret_cast<Scales*>(shared + kRingBytes)),
        rows_(rows),
        first_n_(first_n) {}

  __device__ void multiply() {
    const uint32_t stages = rows_.past_groups ? 0 : divide_up(gemm_.k, kK);
    const uint32_t begin = stages * blockIdx.y / gridDim.y, end = stages * (blockIdx.y + 1) / gridDim.y;
    const Copier<kM, kK, kThreads> a(matrix_at(gemm_.a, rows_.a_matrix), rows_.first, rows_.end);
    const Copier<kN, kK, kThreads, kWarpN> b(matrix_at(gemm_.b, rows_.b_matrix), first_n_, gemm_.n);
    b.prefetch(begin * kK, min(min(begin + kStages, end) * kK, static_cast<uint32_t>(gemm_.k)));
    wait_for_previous_kernel();

    const auto start = [&](uint32_t stage, int slot) {
      if (stage < end) {
        b.start(ring_ + slot * kStageBytes + kM * kK, stage * kK, gemm_.k);
        a.start(ring_ + slot * kStageBytes, stage * kK, gemm_.k);
      }
      close_copy_group();
    };
#pragma unroll 1
    for (int slot = 0; slot < kStages - 1; ++slot) start(begin + slot, slot);
    scales_.template load<kThreads>(gemm_, rows_, first_n_, threadIdx.x);

    int slot = 0, free_slot = kStages - 1;
#pragma unroll 1
    for (uint32_t stage = begin; stage < end; ++stage) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      start(stage + kStages - 1, free_slot);
#pragma unroll
      for (int col = 0; col < kK; col += kWarpsK * kStep)
        add_step(ring_ + slot * kStageBytes, col + part() * kStep);
      free_slot = slot;
      slot = slot + 1 == kStages ? 0 : slot + 1;
    }
    __syncthreads();
  }

  __device__ void store() const {
    if constexpr (kWarpsK == 1) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) store_rows(j, sums_[j]);
    } else {
      add_parts_and_store();
    }
  }

 private:
  static constexpr Tile kTile = Config::kTile;
  static constexpr int kM = kTile.m, kN = kTile.n, kK = kTile.k, kStages = kTile.stages;
  static constexpr int kWarpM = kTile.warp_m(), kWarpN = kTile.warp_n(), kWarpsK = kTile.warps_k;
  static constexpr int kThreads = kTile.threads(), kStageBytes = kTile.stage_bytes(),
                       kRingBytes = kTile.ring_bytes();
  static constexpr int kDown = kWarpN / kMmaRows, kAcross = kWarpM / kMmaCols;
  using Multiplier = Products<kTile.generation, kTile.a_format>;
  using Scales = TileScales<kM, kN>;
  using Sums = float[kDown][kMmaSums];  // For 8 rows of a.
  static_assert(kK % (kWarpsK * kStep) == 0 && kRingBytes + sizeof(Scales) == kTile.shared_bytes());

  __device__ static int part() { return warp_index() % kWarpsK; }
  __device__ static int warp_n() { return warp_index() / kWarpsK % (kN / kWarpN) * kWarpN; }
  __device__ static int warp_m() { return warp_index() / kWarpsK / (kN / kWarpN) * kWarpM; }

  __device__ void add_step(const uint8_t* stage, int col) {
    typename Multiplier::B b[kDown];
#pragma unroll
    for (int i = 0; i < kDown; ++i)
      b[i] = Multiplier::prepare(read_weights<kK>(stage + kM * kK, warp_n() + i * kMmaRows, col));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const auto a = Multiplier::prepare(read_activations<kK>(stage, warp_m() + j * kMmaCols, col));
#pragma unroll
      for (int i = 0; i < kDown; ++i) Multiplier::add(sums_[j][i], b[i], a);
    }
  }

  // The warps that split k share out the rows, and add the parts of each in order.
  __device__ void add_parts_and_store() const {
    auto* const parts =
        reinterpret_cast<float4(*)[kAcross][kDown][kWarpThreads]>(ring_) + (warp_index() - part());
#pragma unroll
    for (int index = 0; index < kAcross * kDown; ++index) {
      const float* own = sums_[index / kDown][index % kDown];
      parts[part()][index / kDown][index % kDown][lane_index()] = {own[0], own[1], own[2], own[3]};
    }
    __syncthreads();
#pragma unroll 1
    for (int j = part(); j < kAcross; j += kWarpsK) {
      Sums sums = {};
#pragma unroll
      for (int index = 0; index < kWarpsK * kDown; ++index) {
        const float4 other = parts[index / kDown][j][index % kDown][lane_index()];
        float* total = sums[index % kDown];
        total[0] += other.x, total[1] += other.y, total[2] += other.z, total[3] += other.w;
      }
      store_rows(j, sums);
    }
  }

  __device__ void store_rows(int j, const Sums& sums) const {
    constexpr int kRun = 2 * kDown;
    const Matrix d = matrix_at(gemm_.d, rows_.a_matrix + blockIdx.y);
    const int col = warp_n() + lane_index() / 4 * kRun;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int row = warp_m() + j * kMmaCols + lane_index() % 4 * 2 + odd;
      if (rows_.first + row >= rows_.end) continue;
      Results<kRun> results;
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        results.at[i] = scales_.apply(sums[i / 2][i % 2 * 2 + odd] * Multiplier::kUnit, row, col + i);
      store_results(d, rows_.first + row, first_n_ + col, gemm_.n, results);
    }
  }

  const Gemm& gemm_;
  uint8_t* const ring_;
  Scales& scales_;
  const TileRows rows_;
  const uint32_t first_n_;
  Sums sums_[kAcross] = {};
};

// Tiles go down a few rows of tiles before they move across, so that those in flight share their operands in
// the cache.
inline constexpr uint32_t kRowTilesTogether = 16;

template <class Config>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident_blocks())
    gemm(const __grid_constant__ Gemm gemm) {
  extern __shared__ __align__(128) uint8_t shared[];
  constexpr int kM = Config::kTile.m, kN = Config::kTile.n;
  const uint32_t row_tiles = count_row_tiles(gemm, kM), columns = divide_up(gemm.n, kN);
  let_next_kernel_start();
  if (gemm.grouped()) wait_for_previous_kernel();  // For the sizes. Otherwise a Block waits.

  for (uint32_t tile = blockIdx.x; tile < row_tiles * columns; tile += gridDim.x) {
    const uint32_t first_tile = tile / (kRowTilesTogether * columns) * kRowTilesTogether;
    const uint32_t height = min(kRowTilesTogether, row_tiles - first_tile),
                   rest = tile - first_tile * columns;
    const TileRows rows = find_tile_rows(Thread(), gemm, first_tile + rest % height, kM);
    if (rows.empty()) continue;
    Block<Config> block(gemm, shared, rows, rest / height * kN);
    block.multiply();
    block.store();
    __syncthreads();
  }
}

}  // namespace fp8mm::cuda::sm80

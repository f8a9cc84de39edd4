// The GEMM for Ampere and Ada. All threads of a block copy stages of a and b, as they are stored, into a ring
// in shared memory, several stages ahead of the one in use. One __syncthreads() for each stage frees the
// oldest. Each warp then reads its part of a stage into registers, where Ampere widens FP8 to 16 bits, and
// multiplies with b on the instruction's 16-row side, so that a may have as few as 8 rows. Scales that vary
// along k apply to the sums of one or two steps. In decode the tiles are narrow and long and the warps split
// k, so that every multiprocessor streams weights. Blocks may split k too: each part then has its own matrix
// of d, and split_k.cu adds them.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm80/block_scales.cuh"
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
    const uint32_t stages = divide_up(gemm_.k, kK);
    const uint32_t begin = stages * blockIdx.y / gridDim.y, end = stages * (blockIdx.y + 1) / gridDim.y;
    const Copier<kN, kK, kThreads, kWarpN> b(matrix_at(gemm_.b, rows_.b_matrix), gemm_.n, gemm_.n - first_n_,
                                             [&](int row) { return b_row_of(gemm_, first_n_ + row); });
    b.prefetch(begin * kK, min(min(begin + kStages, end) * kK, static_cast<uint32_t>(gemm_.k)));
    wait_for_previous_kernel();
    const Copier<kM, kARowBytes, kThreads, 8, kWide> a(
        matrix_at(gemm_.a, rows_.a_matrix), gemm_.routing.a_rows.type ? gemm_.routing.a_height : gemm_.m,
        rows_.end - rows_.first, [&](int row) { return a_row_of(gemm_, rows_.first + row); });
    const BlockScales block_scales(gemm_, rows_, first_n_);
    auto* const scale_ring = reinterpret_cast<typename BlockScales::Stage*>(&scales_ + 1);

    const auto start = [&](uint32_t stage, int place) {
      if (stage < end) {
        b.start(ring_ + place * kStageBytes + kM * kARowBytes, stage * kK, gemm_.k);
        a.start(ring_ + place * kStageBytes, stage * kARowBytes, gemm_.k * (1 + kWide));
        if (is_scaled()) block_scales.start(scale_ring[place], stage * kK);
      }
      close_copy_group();
    };
#pragma unroll 1
    for (int place = 0; place < kStages - 1; ++place) start(begin + place, place);
    scales_.template load<kThreads>(gemm_, rows_, first_n_, threadIdx.x);

    int place = 0, free_place = kStages - 1;
#pragma unroll 1
    for (uint32_t stage = begin; stage < end; ++stage) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      start(stage + kStages - 1, free_place);
      if (is_scaled()) {
#pragma unroll 1
        for (int col = part() * kScaledCols; col < kK && stage * kK + col < static_cast<uint32_t>(gemm_.k);
             col += kWarpsK * kScaledCols)
          add_scaled_steps(ring_ + place * kStageBytes, col, scale_ring[place][col / kScaleCols]);
      } else {
#pragma unroll
        for (int col = 0; col < kK; col += kWarpsK * kStep)
          add_step(ring_ + place * kStageBytes, col + part() * kStep);
      }
      free_place = place;
      place = place + 1 == kStages ? 0 : place + 1;
    }
    __syncthreads();
  }

  __device__ void store() const {
    if (rows_.past_groups) return clear();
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
  static constexpr int kRun = 2 * kDown;  // A lane's neighbouring columns of sums.
  static constexpr int kARowBytes = kTile.a_row_bytes();
  static constexpr bool kWide = kTile.weight_only();
  // What a warp sums before it applies scales.
  static constexpr int kScaledCols = std::min(kK / kWarpsK, kScaleCols);
  using BlockScales = ScaleCopier<kM, kN, kTile.scale_blocks(), kThreads>;
  using Multiplier = Products<kTile.generation, kTile.a_format>;
  using Scales = TileScales<kM, kN>;
  using Sums = float[kDown][kMmaSums];  // For 8 rows of a.
  static_assert(kK % (kWarpsK * kStep) == 0 && kRingBytes + sizeof(Scales) == kTile.shared_bytes());

  __device__ bool is_scaled() const { return kTile.block_scales && (!kWide || scales_vary_along_k(gemm_)); }

  __device__ static int part() { return warp_index() % kWarpsK; }
  __device__ static int warp_n() { return warp_index() / kWarpsK % (kN / kWarpN) * kWarpN; }
  __device__ static int warp_m() { return warp_index() / kWarpsK / (kN / kWarpN) * kWarpM; }

  // The first of a lane's columns, and of its two rows among each 8.
  __device__ static int own_col() { return warp_n() + lane_index() / 4 * kRun; }
  __device__ static int own_row(int j) { return warp_m() + j * kMmaCols + lane_index() % 4 * 2; }

  __device__ static auto read_a(const uint8_t* stage, int j, int col) {
    if constexpr (kWide) {
      return read_wide_activations<kARowBytes>(stage, warp_m() + j * kMmaCols, col);
    } else {
      return read_activations<kARowBytes>(stage, warp_m() + j * kMmaCols, col);
    }
  }

  __device__ static auto read_b(const uint8_t* stage, int i, int col) {
    return read_weights<kK>(stage + kM * kARowBytes, warp_n() + i * kMmaRows, col);
  }

  __device__ void add_step(const uint8_t* stage, int col) {
    typename Multiplier::B b[kDown];
#pragma unroll
    for (int i = 0; i < kDown; ++i) b[i] = Multiplier::prepare(read_b(stage, i, col));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const auto a = Multiplier::prepare(read_a(stage, j, col));
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        if constexpr (Multiplier::kWholeChains) {
          Multiplier::add(sums_[j][i], b[i], a);
        } else {
          float step[kMmaSums] = {};
          Multiplier::add(step, b[i], a);
#pragma unroll
          for (int e = 0; e < kMmaSums; ++e) sums_[j][i][e] += step[e];
        }
      }
    }
  }

  // `scales` has those of the tile's rows of a, and then of b.
  __device__ void add_scaled_steps(const uint8_t* stage, int col, const float* scales) {
    constexpr int kSteps = kScaledCols / kStep;
    typename Multiplier::B b[kSteps][kDown];
#pragma unroll
    for (int index = 0; index < kSteps * kDown; ++index)
      b[index / kDown][index % kDown] =
          Multiplier::prepare(read_b(stage, index % kDown, col + index / kDown * kStep));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      Sums steps = {};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const auto a = Multiplier::prepare(read_a(stage, j, col + step * kStep));
#pragma unroll
        for (int i = 0; i < kDown; ++i) Multiplier::add(steps[i], b[step][i], a);
      }
#pragma unroll
      for (int index = 0; index < kDown * kMmaSums; ++index) {
        const int i = index / kMmaSums, e = index % kMmaSums;
        sums_[j][i][e] = scale_sum(steps[i][e] * Multiplier::kUnit, scales[own_row(j) + e % 2],
                                   scales[kM + own_col() + 2 * i + e / 2], sums_[j][i][e]);
      }
    }
  }

  // Writes zeros to a tile of rows past the last group.
  __device__ void clear() const {
    const int halves = is_gated(gemm_.epilogue.activation),
              cols = min(static_cast<int>(gemm_.n - first_n_), kN) >> halves;
#pragma unroll 1
    for (int index = threadIdx.x; index < kM * kN; index += kThreads) {
      const int64_t row = rows_.first + index / kN;
      if (row < rows_.end && index % kN < cols)
        store_float(gemm_.d, row, (first_n_ >> halves) + index % kN, 0.0f);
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
    const Matrix d = matrix_at(gemm_.d, rows_.a_matrix + blockIdx.y);
    const float unit = is_scaled() ? 1.0f : Multiplier::kUnit;
    const uint32_t col = first_n_ + own_col();
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int64_t row = rows_.first + own_row(j) + odd;
      if (row >= rows_.end) continue;
      Results<kRun> results;
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        results.at[i] = scales_.apply(sums[i / 2][i % 2 * 2 + odd] * unit, own_row(j) + odd, own_col() + i);
      if (needs_finishing(gemm_)) {
        finish_and_store(gemm_, rows_.a_matrix, row, col, results);
      } else if (!store_words(d, row, col, gemm_.n, results)) {
        store_singly(d, row, col, gemm_.n, results);
      }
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
  // Finding a tile reads the groups' sizes. Without groups, Block::multiply() does the waiting.
  if (gemm.routing.sizes.type) wait_for_previous_kernel();

  for (uint32_t tile = blockIdx.x; tile < row_tiles * columns; tile += gridDim.x) {
    const uint32_t first_tile = tile / (kRowTilesTogether * columns) * kRowTilesTogether;
    const uint32_t height = min(kRowTilesTogether, row_tiles - first_tile),
                   rest = tile - first_tile * columns;
    const TileRows rows = find_tile_rows(Thread(), gemm, first_tile + rest % height, kM);
    if (rows.empty()) continue;
    Block<Config> block(gemm, shared, rows, rest / height * kN);
    if (!rows.past_groups) block.multiply();
    block.store();
    __syncthreads();
  }
}

}  // namespace fp8mm::cuda::sm80

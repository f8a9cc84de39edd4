// The GEMM for Ampere and Ada. All threads of a block copy stages of a and b, as they are stored, into a ring
// in shared memory, several stages ahead of the one in use. One __syncthreads() for each stage frees the
// oldest. Each warp then multiplies its part of the stage (warp_sums.cuh), and the finished sums pass through
// the ring's memory to d (stores.cuh).
//
// Ampere must widen FP8 to 16 bits, which takes longer than multiplying, so a block widens each code only
// once: b in the registers of the one warp that needs it, and a in the ring, just before the barrier, if
// several warps need it.
//
// In decode the tiles are narrow and long and the warps split k, so that every multiprocessor streams
// weights. Blocks may split k too (parts.hpp).
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm80/stores.cuh"
#include "backends/cuda/sm80/warp_sums.cuh"

namespace fp8mm::cuda::sm80 {

template <class Config>
class Block {
 public:
  __device__ Block(const Gemm& gemm, uint8_t* shared, const TilePlace& place)
      : gemm_(gemm),
        ring_(shared),
        scales_(*reinterpret_cast<Scales*>(shared + kRingBytes + sizeof place)),
        rows_(place.rows),
        first_n_(place.first_n) {}

  __device__ void multiply() {
    const uint32_t k = gemm_.k, stages = divide_up(k, kK);
    const uint32_t begin = stages * blockIdx.y / gridDim.y, end = stages * (blockIdx.y + 1) / gridDim.y;
    const uint32_t whole_end = min(end, k / kK), first_col = begin * kK, end_col = min(end * kK, k);
    const int64_t height = rows_.end - rows_.first, width = gemm_.n - first_n_;
    const auto a_row = [&](int row) { return a_row_of(gemm_, rows_.first + row); };
    const auto b_row = [&](int row) { return b_row_of(gemm_, first_n_ + row); };

    const BCopier b(b_matrix(), width, b_row);
    b.prefetch(first_col, min(end_col, first_col + kStages * kK));
    const bool has_b_scale = BScales::own_row() < width &&
                             (BScales::own_row() % kTile.warp_n() < 2 || !Warp::shares_b_scales(gemm_));
    BScales b_scales(gemm_.b_scale, rows_.b_matrix, has_b_scale, b_row(BScales::own_row()), first_col,
                     end_col);
    wait_for_previous_kernel();
    const ACopier a(a_matrix(), height, a_row);
    const bool has_a_scale = AScales::own_row() < height;
    AScales a_scales(gemm_.a_scale, rows_.a_matrix, has_a_scale, has_a_scale ? a_row(AScales::own_row()) : 0,
                     first_col, end_col);
    auto* const scale_ring = reinterpret_cast<typename Warp::Scales*>(&scales_);

    // Starts one of kShares shares of a stage's copies. The branches among them keep the compiler from
    // reading the ring so far ahead that registers spill.
    const uint32_t last_stage = pinned(whole_end < end ? whole_end : UINT32_MAX);
    const auto start = [&](uint32_t stage, int place, int share) {
      b.template start<kShares>(b_rows(place), stage * kK, stage < whole_end, share);
      a.template start<kShares>(a_rows(place), stage * kK * kABytes, stage < whole_end, share);
      if (share == 0 && is_scaled()) b_scales.start(scale_ring[place].b, stage * kK);
      if (share == kShares / 4 && stage == last_stage) [[unlikely]] {
        const uint32_t a_height = gemm_.routing.a_rows.type ? gemm_.routing.a_height : gemm_.m;
        a.start_last(a_rows(place), a_matrix(), a_height, k * kABytes, a_row);
        b.start_last(b_rows(place), b_matrix(), gemm_.n, k, b_row);
      }
      if (share == kShares / 2 && is_scaled() && !kTile.weight_only())
        a_scales.start(scale_ring[place].a, stage * kK);
    };
#pragma unroll 1
    for (int place = 0; place < kStages - 1; ++place) {
#pragma unroll
      for (int share = 0; share < kShares; ++share) start(begin + place, place, share);
      close_copy_group();
    }
    if (!is_scaled()) load_tile_scales();

    Warp warp(gemm_);
    int place = 0, free_place = kStages - 1;
#pragma unroll 1
    for (uint32_t stage = begin; stage < end; ++stage) {
      wait_for_copies<kStages - 2>();
      if constexpr (kTile.a_form() == Form::kWidened)
        a.template widen<typename Warp::Multiplier>(a_rows(place));
      __syncthreads();
      const auto start_copies = [&](int run) {
        constexpr int kApart = Warp::kRuns / kShares;
        if (run % kApart == kApart - 1) start(stage + kStages - 1, free_place, run / kApart);
      };
      if (is_scaled()) {
        warp.add_scaled(a_rows(place), scale_ring[place], k - stage * kK, start_copies);
      } else {
        warp.add(a_rows(place), start_copies);
      }
      close_copy_group();
      free_place = place;
      place = place + 1 == kStages ? 0 : place + 1;
    }
    __syncthreads();
    warp.write(sums().at, is_scaled());
    if (is_scaled()) load_tile_scales();
    __syncthreads();
  }

  __device__ void store() const {
    const auto total = [&](int row, int col) { return sums().total(row, col); };
    if (gridDim.y > 1) return store_part<kThreads, kM, kN>(gemm_, TileRows(rows_), first_n_, total);
    store_tile<kThreads>(gemm_, TileRows(rows_), first_n_, scales_, total);
  }

 private:
  static constexpr Tile kTile = Config::kTile;
  static constexpr int kM = kTile.m, kN = kTile.n, kK = kTile.k, kStages = kTile.stages;
  static constexpr int kThreads = kTile.threads(), kStageBytes = kTile.stage_bytes(),
                       kRingBytes = kTile.ring_bytes();
  static constexpr int kABytes = bytes_of(kTile.a_format);
  using ACopier = Copier<kM, kTile.a_row_bytes(), kThreads, kTile.a_form(), false>;
  using BCopier = Copier<kN, kK, kThreads, Form::kCodes, true>;
  using AScales = ScaleCopier<kM, kK, kThreads>;
  using BScales = ScaleCopier<kN, kK, kThreads>;
  using Warp = WarpSums<Config>;
  // A stage's copies go among the products in this many shares, because reads of the ring queue behind them.
  static constexpr int kShares = std::min(Warp::kRuns, 4);
  using Scales = TileScales<kM, kN>;
  using Sums = TileSums<kTile.warps_k, kM, kN>;
  static_assert(sizeof(Sums) <= kRingBytes &&
                kRingBytes + sizeof(TilePlace) + sizeof(Scales) == kTile.shared_bytes());

  __device__ bool is_scaled() const {
    return kTile.block_scales && (!kTile.weight_only() || scales_vary_along_k(gemm_));
  }

  // Where blocks split k, the second kernel applies these.
  __device__ void load_tile_scales() {
    if (gridDim.y == 1) scales_.template load<kThreads>(gemm_, rows_, first_n_, threadIdx.x);
  }

  __device__ Matrix a_matrix() const { return matrix_at(gemm_.a, rows_.a_matrix); }
  __device__ Matrix b_matrix() const { return matrix_at(gemm_.b, rows_.b_matrix); }
  __device__ uint8_t* a_rows(int place) const { return ring_ + place * kStageBytes; }
  __device__ uint8_t* b_rows(int place) const { return a_rows(place) + kTile.a_bytes(); }
  __device__ Sums& sums() const { return *reinterpret_cast<Sums*>(ring_); }

  const Gemm& gemm_;
  uint8_t* const ring_;
  Scales& scales_;
  const TileRows& rows_;
  const uint32_t& first_n_;
};

// Tiles go down a few rows of tiles before they move across, so that those in flight share their operands in
// the cache.
inline constexpr uint32_t kRowTilesTogether = 16;

template <class Config>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident_blocks())
    gemm(const __grid_constant__ Gemm gemm) {
  extern __shared__ __align__(128) uint8_t shared[];
  constexpr int kM = Config::kTile.m, kN = Config::kTile.n, kRingBytes = Config::kTile.ring_bytes();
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
    auto& place = *reinterpret_cast<TilePlace*>(shared + kRingBytes);
    if (threadIdx.x == 0) place = {rows, rest / height * kN};
    __syncthreads();
    Block<Config> block(gemm, shared, place);
    if (!rows.past_groups) block.multiply();
    block.store();
    __syncthreads();
  }
}

}  // namespace fp8mm::cuda::sm80

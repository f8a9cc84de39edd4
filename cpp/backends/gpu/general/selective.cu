// The selective GEMM for any GPU, in plain float32. A block takes a few rows of d by a narrow piece of n, so
// that even one row gives every multiprocessor work. Its warps take turns along k. Each warp lists the
// columns where a is not zero, and shares them among its lanes, which read 16 neighbouring bytes of b each.
// The sums are then added in a fixed order: first across a warp's lanes, and then across the warps.
#include "backends/gpu/general/general.hpp"
#include "backends/gpu/general/needed.cuh"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::gpu::general {
namespace {

constexpr int kThreads = 512, kWarps = kThreads / kWarpThreads;
constexpr int kTileN = kWarpThreads;
constexpr int kLanesAcross = kTileN / kRunBytes, kColsAtOnce = kWarpThreads / kLanesAcross;
constexpr int kRoundCols = kWarps * kWarpCols;
// With copies of b's table, lanes that look up different codes seldom meet in a bank.
constexpr int kTableCopies = 16;

struct Shared {
  float a_table[kCodes], b_table[kCodes][kTableCopies];
  union {
    Needed needed[kWarps];
    float partials[kWarps][kSelectiveRows][kTileN];
  };
};

struct Tile {
  int first_row, rows, first_n;
};

using Sums = float[kSelectiveRows][kRunBytes];

// The order of a sum depends on which columns its tile needs, so with batch_invariant each row gets a tile to
// itself.
constexpr int tile_rows(const Gemm& gemm) { return gemm.batch_invariant ? 1 : kSelectiveRows; }

constexpr int64_t count_tiles(const Gemm& gemm) {
  return divide_up(gemm.m, tile_rows(gemm)) * divide_up(gemm.n, kTileN);
}

// Adds the products of the `count` columns in this warp's list.
__device__ void add_needed(const Gemm& gemm, const Tile& tile, uint32_t first_col, int count,
                           const Shared& shared, Sums& sums) {
  constexpr int kInFlight = 3;
  const Needed& needed = shared.needed[warp_index()];
  const Matrix columns{gemm.b.data, gemm.b.type, gemm.b.col_stride, 1};
  const int64_t n = int64_t{tile.first_n} + lane_index() % kLanesAcross * kRunBytes;
#pragma unroll 1
  for (int first = lane_index() / kLanesAcross; first < count; first += kInFlight * kColsAtOnce) {
    Run runs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int place = first + i * kColsAtOnce;
      runs[i] =
          load_run(columns, gemm.k, gemm.n, place < count ? first_col + needed.offsets[place] : gemm.k, n);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int place = first + i * kColsAtOnce;
      if (place >= count) break;
      const Column a = needed.values[place];
      float b[kRunBytes];
#pragma unroll
      for (int j = 0; j < kRunBytes; ++j) b[j] = shared.b_table[runs[i][j]][lane_index() % kTableCopies];
#pragma unroll
      for (int row = 0; row < kSelectiveRows; ++row) {
        if (row >= tile.rows) break;
#pragma unroll
        for (int j = 0; j < kRunBytes; ++j) sums[row][j] = fmaf(a.rows[row], b[j], sums[row][j]);
      }
    }
  }
}

// Leaves each warp's sums in shared.partials.
__device__ void multiply_tile(const Gemm& gemm, const Tile& tile, Shared& shared) {
  const uint32_t own_col = warp_index() * kWarpCols;
  Sums sums = {};
  Candidates candidates;
  candidates.load(gemm.a, tile.first_row, tile.rows, own_col, gemm.k);
#pragma unroll 1
  for (uint32_t round = 0; round < gemm.k; round += kRoundCols) {
    const int count = candidates.list(gemm.a.type, shared.a_table, shared.needed[warp_index()]);
    __syncthreads();
    candidates.load(gemm.a, tile.first_row, tile.rows, round + kRoundCols + own_col, gemm.k);
    add_needed(gemm, tile, round + own_col, count, shared, sums);
    __syncthreads();
  }
#pragma unroll
  for (int row = 0; row < kSelectiveRows; ++row) {
    if (row >= tile.rows) break;
#pragma unroll
    for (int j = 0; j < kRunBytes; ++j) {
      float sum = sums[row][j];
#pragma unroll
      for (int distance = kLanesAcross; distance < kWarpThreads; distance *= 2)
        sum += shuffle_xor(sum, distance);
      if (lane_index() < kLanesAcross) shared.partials[warp_index()][row][lane_index() * kRunBytes + j] = sum;
    }
  }
}

__device__ void store_tile(const Gemm& gemm, const Tile& tile, const Shared& shared) {
  static_assert(kSelectiveRows * kTileN <= kThreads);
  const int row = threadIdx.x / kTileN, col = threadIdx.x % kTileN;
  const int64_t m = int64_t{tile.first_row} + row, n = int64_t{tile.first_n} + col;
  if (row >= tile.rows || n >= gemm.n) return;
  float sum = 0.0f;
#pragma unroll
  for (const auto& partial : shared.partials) sum += partial[row][col];
  const float a_scale = load_scale(gemm.a_scale.values, m, 0),
              b_scale = load_scale(gemm.b_scale.values, n, 0);
  store_float(gemm.d, m, n, scale_sum(sum, a_scale, b_scale, load_bias(gemm, 0, n)));
}

__global__ void __launch_bounds__(kThreads) multiply_needed(const __grid_constant__ Gemm gemm) {
  __shared__ Shared shared;
  static_assert(kCodes <= kThreads);
  if (const int code = threadIdx.x; code < kCodes) {
    shared.a_table[code] = decode(code, gemm.a.type);
    const float value = decode(code, gemm.b.type);
#pragma unroll
    for (int i = 0; i < kTableCopies; ++i) shared.b_table[code][(code + i) % kTableCopies] = value;
  }
  wait_for_previous_kernel();

  // Tiles that are neighbours along n share the cache lines of b.
  const int64_t across = divide_up(gemm.n, kTileN);
  for (int64_t index = blockIdx.x; index < count_tiles(gemm); index += gridDim.x) {
    const int first_row = index / across * tile_rows(gemm);
    const Tile tile{first_row, min(tile_rows(gemm), static_cast<int>(gemm.m - first_row)),
                    static_cast<int>(index % across * kTileN)};
    __syncthreads();
    multiply_tile(gemm, tile, shared);
    __syncthreads();
    store_tile(gemm, tile, shared);
  }
}

class GeneralSelective final : public GpuKernel {
 public:
  GeneralSelective()
      : GpuKernel(
            {.name = "general_selective_" + std::to_string(kSelectiveRows) + "x" + std::to_string(kTileN),
             .tile_m = kSelectiveRows,
             .tile_n = kTileN,
             .tile_k = kColsAtOnce,
             .general = true,
             .needs = kSelective}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    // Each round waits on memory once.
    constexpr double kLaunchUs = 4.0, kRoundUs = 1.5;
    const double tile_us = static_cast<double>(divide_up(gemm.k, kRoundCols) + 1) * kRoundUs;
    return {.microseconds = kLaunchUs + count_rounds(count_tiles(gemm), gemm, device) * tile_us};
  }

  Status preload(const Device&) const override { return load(as_function(multiply_needed)); }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    return gpu::launch({as_function(multiply_needed), grid_size(count_tiles(gemm), gemm.max_sms), kThreads},
                       &gemm, device, stream);
  }
};

}  // namespace

std::unique_ptr<GpuKernel> make_selective_kernel() { return std::make_unique<GeneralSelective>(); }

}  // namespace fp8mm::gpu::general

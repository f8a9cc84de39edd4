// The GEMM for any shape, stride, alignment, format and scaling, on the 16-bit tensor cores. A block computes
// square tiles of d. Threads read the next slice of a and b into registers while the warps multiply the
// current one.
#include "backends/gpu/general/general.hpp"

#include "backends/gpu/bands.cuh"
#include "backends/gpu/general/sums.cuh"
#include "backends/gpu/rates.hpp"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::gpu::general {
namespace {

struct Shared {
  Half a_table[kCodes], b_table[kCodes];
  float factors[kThreads];  // For the tile's rows, then its columns.
  union alignas(kRunBytes) {
    Slice slices[2];
    Totals totals;
  };
};

// This thread's entry of Shared::factors, at column k.
__device__ float load_factor(const Gemm& gemm, const Band& band, int64_t first_n, uint32_t k) {
  const bool of_a = threadIdx.x < kTile;
  const int64_t row = (of_a ? band.first_row : first_n) + threadIdx.x % kTile;
  if (row >= (of_a ? band.end_row : gemm.n)) return 1.0f;
  Scale scale = of_a ? gemm.a_scale : gemm.b_scale;
  scale.values = matrix_at(scale.values, of_a ? band.a_matrix : band.b_matrix);
  return load_scale(scale, row, k);
}

// Leaves the sums in shared.totals, and the scales that they still need in shared.factors.
__device__ void multiply_tile(const Gemm& gemm, const Band& band, int64_t first_n, Shared& shared) {
  const Matrix a = matrix_at(gemm.a, band.a_matrix), b = matrix_at(gemm.b, band.b_matrix);
  const bool varying = scales_vary_along_k(gemm);
  Sums sums;
  float factor;
  for (uint32_t start = 0, length = 0;; start += length) {
    const uint32_t end = slice_end(gemm, start, kTile);
    const bool done = start == end;
    SlicePart a_part, b_part;
    a_part.load(a, gemm.a_meta, band.first_row, band.end_row, start, end);
    b_part.load(b, gemm.b_meta, first_n, gemm.n, start, end);
    factor = varying != done ? load_factor(gemm, band, first_n, varying ? start : 0) : 1.0f;
    if (length) sums.add(shared.slices[0], shared.slices[1], shared.factors, shared.factors + kTile, length);
    __syncthreads();
    if (done) break;
    a_part.store(shared.a_table, shared.slices[0]);
    b_part.store(shared.b_table, shared.slices[1]);
    shared.factors[threadIdx.x] = factor;
    length = end - start;
    __syncthreads();
  }
  sums.store(shared.totals);
  shared.factors[threadIdx.x] = factor;
  __syncthreads();
}

__device__ void store_tile(const Gemm& gemm, const Band& band, int64_t first_n, const Shared& shared) {
  const int col = threadIdx.x % kTile;
  const int64_t n = first_n + col;
  if (n >= gemm.n) return;
  const Matrix d = matrix_at(gemm.d, band.a_matrix);
  const float bias =
      gemm.epilogue.bias.type ? load_float(matrix_at(gemm.epilogue.bias, band.b_matrix), 0, n) : 0.0f;
  for (int row = threadIdx.x / kTile; row < kTile && band.first_row + row < band.end_row;
       row += kThreads / kTile) {
    const float value = band.past_groups ? 0.0f
                                         : fmaf(shared.totals[row][col] * shared.factors[row],
                                                shared.factors[kTile + col], bias);
    store_float(d, band.first_row + row, n, value);
  }
}

constexpr int64_t count_tiles(const Gemm& gemm) { return gpu::count_tiles(gemm, kTile, kTile); }

__global__ void __launch_bounds__(kThreads, 1) multiply(const __grid_constant__ Gemm gemm) {
  __shared__ Shared shared;
  for (int code = threadIdx.x; code < kCodes; code += kThreads) {
    shared.a_table[code] = from_float<Half>(decode(code, gemm.a.type));
    shared.b_table[code] = from_float<Half>(decode(code, gemm.b.type));
  }
  wait_for_previous_kernel();

  const int64_t bands = count_bands(gemm, kTile);
  for (int64_t tile = blockIdx.x; tile < count_tiles(gemm); tile += gridDim.x) {
    const Band band = find_band(gemm, tile % bands, kTile);
    if (band.first_row >= band.end_row) continue;
    const int64_t first_n = tile / bands * kTile;
    if (!band.past_groups) multiply_tile(gemm, band, first_n, shared);
    store_tile(gemm, band, first_n, shared);
  }
}

class General final : public GpuKernel {
 public:
  General()
      : GpuKernel({.name = "general_64x64x64",
                   .tile_m = kTile,
                   .tile_n = kTile,
                   .tile_k = kTile,
                   .general = true,
                   .takes = kGeneralFeatures}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    // A lone block waits on memory for each slice; several on one multiprocessor overlap their waits.
    constexpr double kLaunchUs = 4.0, kSliceLatencyUs = 1.0, kDecodingUs = 0.42, kMemoryShare = 0.7;
    const double rounds = count_rounds(count_tiles(gemm), gemm, device);
    const double products_us = kTile * kTile * kTile * product_microseconds(device);
    const double slice_us = gemm.max_sms ? rounds * (kSliceLatencyUs + products_us)
                                         : std::max(kSliceLatencyUs, rounds * (kDecodingUs + products_us));
    const int length = std::min({kTile, gemm.a_scale.block_cols, gemm.b_scale.block_cols});
    return {.microseconds = kLaunchUs + static_cast<double>(divide_up(gemm.k, length) + 1) * slice_us +
                            memory_microseconds(gemm, device) / kMemoryShare};
  }

  Status preload(const Device&) const override { return load(as_function(multiply)); }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    return gpu::launch({as_function(multiply), grid_size(count_tiles(gemm), gemm.max_sms), kThreads}, &gemm,
                       device, stream);
  }
};

}  // namespace

std::unique_ptr<GpuKernel> make_kernel() { return std::make_unique<General>(); }

}  // namespace fp8mm::gpu::general

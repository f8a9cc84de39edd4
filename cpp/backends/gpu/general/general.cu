// The GEMM for any shape, stride, alignment, format and scaling: on the 16-bit tensor cores if a is FP8, and
// in float32 if the product is weight-only. A block computes square tiles of d. Threads read the next slice
// of a and b into registers while the warps multiply the current one.
#include "backends/gpu/general/general.hpp"

#include "backends/gpu/general/sums.cuh"
#include "backends/gpu/rates.hpp"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::gpu::general {
namespace {

template <class Sums>
struct Shared {
  Half a_table[kCodes], b_table[kCodes];
  float scales[kThreads];  // For the tile's rows, then its columns.
  typename Sums::Shared sums;
};

// This thread's entry of Shared::scales, at column k.
__device__ float load_own_scale(const Gemm& gemm, const TileRows& rows, int64_t first_n, uint32_t k) {
  const bool of_a = threadIdx.x < kTile;
  const int64_t row = (of_a ? rows.first : first_n) + threadIdx.x % kTile;
  if (row >= (of_a ? rows.end : gemm.n)) return 1.0f;
  Scale scale = of_a ? gemm.a_scale : gemm.b_scale;
  scale.values = matrix_at(scale.values, of_a ? rows.a_matrix : rows.b_matrix);
  return load_scale(scale, row, k);
}

// Leaves the sums in shared.sums.totals, and the scales that they still need in shared.scales.
template <class Sums>
__device__ void multiply_tile(const Gemm& gemm, const TileRows& rows, int64_t first_n, Shared<Sums>& shared) {
  const Matrix a = matrix_at(gemm.a, rows.a_matrix), b = matrix_at(gemm.b, rows.b_matrix);
  const bool varying = scales_vary_along_k(gemm);
  Sums sums(shared.sums, min(rows.end - rows.first, int64_t{kTile}));
  float scale;
  for (uint32_t start = 0, length = 0;; start += length) {
    const uint32_t end = slice_end(gemm, start, kTile);
    const bool done = start == end;
    typename Sums::APart a_part;
    SlicePart b_part;
    a_part.load(a, gemm.a_meta, rows.first, rows.end, start, end);
    b_part.load(b, gemm.b_meta, first_n, gemm.n, start, end);
    scale = varying != done ? load_own_scale(gemm, rows, first_n, varying ? start : 0) : 1.0f;
    if (length) sums.add(shared.scales, shared.scales + kTile, length);
    __syncthreads();
    if (done) break;
    a_part.store(shared.a_table, shared.sums.slices.a);
    b_part.store(shared.b_table, shared.sums.slices.b);
    shared.scales[threadIdx.x] = scale;
    length = end - start;
    __syncthreads();
  }
  sums.finish();
  shared.scales[threadIdx.x] = scale;
  __syncthreads();
}

__device__ void store_tile(const Gemm& gemm, const TileRows& rows, int64_t first_n, const Totals& totals,
                           const float* scales) {
  const int col = threadIdx.x % kTile;
  const int64_t n = first_n + col;
  if (n >= gemm.n) return;
  const Matrix d = matrix_at(gemm.d, rows.a_matrix);
  const float bias = load_bias(gemm, rows.b_matrix, n);
  for (int row = threadIdx.x / kTile; row < kTile && rows.first + row < rows.end; row += kThreads / kTile) {
    const float value =
        rows.past_groups ? 0.0f : scale_sum(totals[row][col], scales[row], scales[kTile + col], bias);
    store_float(d, rows.first + row, n, value);
  }
}

constexpr int64_t count_tiles(const Gemm& gemm) { return gpu::count_tiles(gemm, kTile, kTile); }

template <class Sums>
__global__ void __launch_bounds__(kThreads, 1) multiply(const __grid_constant__ Gemm gemm) {
  __shared__ Shared<Sums> shared;
  for (int code = threadIdx.x; code < kCodes; code += kThreads) {
    shared.a_table[code] = from_float<Half>(decode(code, gemm.a.type));
    shared.b_table[code] = from_float<Half>(decode(code, gemm.b.type));
  }
  wait_for_previous_kernel();

  const int64_t row_tiles = count_row_tiles(gemm, kTile);
  for (int64_t tile = blockIdx.x; tile < count_tiles(gemm); tile += gridDim.x) {
    const TileRows rows = find_tile_rows(Thread(), gemm, tile % row_tiles, kTile);
    if (rows.empty()) continue;
    const int64_t first_n = tile / row_tiles * kTile;
    if (!rows.past_groups) multiply_tile(gemm, rows, first_n, shared);
    store_tile(gemm, rows, first_n, shared.sums.totals, shared.scales);
  }
}

template <class Sums>
class General final : public GpuKernel {
 public:
  General()
      : GpuKernel({.name = kFloats ? "general_weight_only_64x64x64" : "general_64x64x64",
                   .tile_m = kTile,
                   .tile_n = kTile,
                   .tile_k = kTile,
                   .general = true,
                   .takes = kGeneralFeatures | kMaskedGroups,
                   .needs = kFloats ? kWeightOnly : Features{}}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    // A lone block waits on memory for each slice; several on one multiprocessor overlap their waits.
    constexpr double kLaunchUs = 4.0, kSliceLatencyUs = 1.0, kDecodingUs = 0.42, kMemoryShare = 0.7;
    const double rounds = count_rounds(count_tiles(gemm), gemm, device);
    // Nominal: half of a multiprocessor's lanes, at 1.5 GHz.
    constexpr double kFloatProductUs = 1 / (64 * 1500.0);
    const double products_us =
        kTile * kTile *
        (kFloats ? std::min<double>(gemm.m, kTile) * kFloatProductUs : kTile * product_microseconds(device));
    const double slice_us = gemm.max_sms ? rounds * (kSliceLatencyUs + products_us)
                                         : std::max(kSliceLatencyUs, rounds * (kDecodingUs + products_us));
    const int length = std::min({kTile, gemm.a_scale.block_cols, gemm.b_scale.block_cols});
    return {.microseconds = kLaunchUs + static_cast<double>(divide_up(gemm.k, length) + 1) * slice_us +
                            memory_microseconds(gemm, device) / kMemoryShare};
  }

  Status preload(const Device&) const override { return load(as_function(multiply<Sums>)); }

 private:
  static constexpr bool kFloats = std::is_same_v<Sums, FloatSums>;

  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    return gpu::launch({as_function(multiply<Sums>), grid_size(count_tiles(gemm), gemm.max_sms), kThreads},
                       &gemm, device, stream);
  }
};

}  // namespace

std::unique_ptr<GpuKernel> make_kernel() { return std::make_unique<General<CodeSums>>(); }
std::unique_ptr<GpuKernel> make_weight_only_kernel() { return std::make_unique<General<FloatSums>>(); }

}  // namespace fp8mm::gpu::general

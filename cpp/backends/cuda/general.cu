// The GEMM for any shape, stride, alignment and format, on the 16-bit tensor cores.
// A block computes square tiles of d, and each of its four warps a quarter of one. Threads read the next
// slice of a and b into registers while the warps multiply the current one. Slices sit in shared memory as
// float16, which holds every FP8 value exactly, decoded through a table so that the format is a run-time
// argument.
#include "backends/cuda/general.hpp"

#include <mma.h>

#include "backends/cuda/bytes.cuh"
#include "backends/cuda/dependent_launch.cuh"

namespace fp8mm::cuda {
namespace {

namespace wmma = nvcuda::wmma;

constexpr int kTile = 64;  // Along m, n and k.
constexpr int kMma = 16;
constexpr int kWarpsAcross = 2;
constexpr int kThreads = kWarpsAcross * kWarpsAcross * 32;
constexpr int kWarpMmas = kTile / kWarpsAcross / kMma;
constexpr int kThreadRuns = kTile * kTile / kRunBytes / kThreads;
constexpr int kCodes = 256;
constexpr int kPadding = 8;  // Spreads a column over the banks.
constexpr int kPitch = kTile + kPadding;

using Sums = wmma::fragment<wmma::accumulator, kMma, kMma, kMma, float>;
using Decoded = __half[kTile][kPitch];

// A thread's part of one operand's slice. Neighbouring threads take neighbouring rows, which suits
// column-major operands, and each takes a whole sector of its row, which suits row-major ones.
struct SlicePart {
  Run runs[kThreadRuns];

  __device__ static int row() { return threadIdx.x % kTile; }
  __device__ static int col(int run) { return (threadIdx.x / kTile * kThreadRuns + run) * kRunBytes; }

  __device__ void load(const Matrix& matrix, int64_t rows, int64_t cols, int64_t first_row,
                       int64_t first_col) {
#pragma unroll
    for (int i = 0; i < kThreadRuns; ++i)
      runs[i] = load_run(matrix, rows, cols, first_row + row(), first_col + col(i));
  }

  __device__ void store(const __half* table, Decoded& slice) const {
#pragma unroll
    for (int i = 0; i < kThreadRuns; ++i) {
      struct alignas(kRunBytes) Values {
        __half at[kRunBytes];
      } values;
#pragma unroll
      for (int j = 0; j < kRunBytes; ++j) values.at[j] = table[runs[i][j]];
      *reinterpret_cast<Values*>(&slice[row()][col(i)]) = values;
    }
  }
};

__device__ void multiply(const Decoded& a, const Decoded& b, int row, int col,
                         Sums (&sums)[kWarpMmas][kWarpMmas]) {
#pragma unroll
  for (int i = 0; i < kWarpMmas; ++i) {
#pragma unroll
    for (int j = 0; j < kWarpMmas; ++j) {
      // The tensor cores truncate as they add, so they only ever sum one slice.
      Sums partial;
      wmma::fill_fragment(partial, 0.0f);
#pragma unroll
      for (int k = 0; k < kTile; k += kMma) {
        wmma::fragment<wmma::matrix_a, kMma, kMma, kMma, __half, wmma::row_major> a_part;
        wmma::fragment<wmma::matrix_b, kMma, kMma, kMma, __half, wmma::col_major> b_part;
        wmma::load_matrix_sync(a_part, &a[row + i * kMma][k], kPitch);
        wmma::load_matrix_sync(b_part, &b[col + j * kMma][k], kPitch);
        wmma::mma_sync(partial, a_part, b_part, partial);
      }
#pragma unroll
      for (int e = 0; e < Sums::num_elements; ++e) sums[i][j].x[e] += partial.x[e];
    }
  }
}

__global__ void __launch_bounds__(kThreads, 1) general(const Gemm gemm) {
  __shared__ __half a_table[kCodes], b_table[kCodes];
  __shared__ __align__(32) Decoded slices[2];
  // The finished sums take the slices' place.
  auto* totals = reinterpret_cast<float (*)[kPitch]>(slices);
  for (int code = threadIdx.x; code < kCodes; code += kThreads) {
    a_table[code] = __float2half(decode(code, gemm.a.type));
    b_table[code] = __float2half(decode(code, gemm.b.type));
  }
  const int warp = threadIdx.x / 32;
  const int row = warp / kWarpsAcross * kWarpMmas * kMma, col = warp % kWarpsAcross * kWarpMmas * kMma;
  const int64_t tiles_m = divide_up(gemm.m, kTile);
  wait_for_previous_kernel();

  for (int64_t tile = blockIdx.x; tile < tiles_m * divide_up(gemm.n, kTile); tile += gridDim.x) {
    const int64_t first_m = tile % tiles_m * kTile, first_n = tile / tiles_m * kTile;
    Sums sums[kWarpMmas][kWarpMmas];
#pragma unroll
    for (int i = 0; i < kWarpMmas * kWarpMmas; ++i)
      wmma::fill_fragment(sums[i / kWarpMmas][i % kWarpMmas], 0.0f);
    for (int64_t k = 0;; k += kTile) {
      SlicePart a, b;
      a.load(gemm.a, gemm.m, gemm.k, first_m, k);
      b.load(gemm.b, gemm.n, gemm.k, first_n, k);
      if (k > 0) multiply(slices[0], slices[1], row, col, sums);
      __syncthreads();
      if (k >= gemm.k) break;
      a.store(a_table, slices[0]);
      b.store(b_table, slices[1]);
      __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < kWarpMmas; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpMmas; ++j) {
        wmma::store_matrix_sync(&totals[row + i * kMma][col + j * kMma], sums[i][j], kPitch,
                                wmma::mem_row_major);
      }
    }
    __syncthreads();
    const int64_t n = first_n + threadIdx.x % kTile;
    if (n < gemm.n) {
      const float b_scale = load_float(gemm.b_scale, n),
                  bias = gemm.bias.data ? load_float(gemm.bias, n) : 0.0f;
      for (int i = threadIdx.x / kTile; i < kTile && first_m + i < gemm.m; i += kThreads / kTile) {
        const float scaled = totals[i][threadIdx.x % kTile] * load_float(gemm.a_scale, first_m + i);
        store_float(gemm.d, first_m + i, n, fmaf(scaled, b_scale, bias));
      }
    }
  }
}

class General final : public CudaKernel {
 public:
  General()
      : CudaKernel({.name = "general_64x64x64",
                    .tile_m = kTile,
                    .tile_n = kTile,
                    .tile_k = kTile,
                    .general = true}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    // A lone block waits on memory for each slice; several on one multiprocessor overlap their waits.
    constexpr double kLaunchUs = 4.0, kSliceLatencyUs = 1.0, kSliceUs = 0.5;
    const int units = gemm.max_sms ? std::min(gemm.max_sms, device.units) : device.units;
    const double rounds = static_cast<double>(divide_up(tiles(gemm), units));
    const double slice_us =
        gemm.max_sms ? rounds * kSliceLatencyUs : std::max(kSliceLatencyUs, rounds * kSliceUs);
    return {.microseconds = kLaunchUs + static_cast<double>(divide_up(gemm.k, kTile) + 1) * slice_us};
  }

  Status preload(const Device&) const override { return load(as_function(general)); }

 private:
  static int64_t tiles(const Gemm& gemm) { return divide_up(gemm.m, kTile) * divide_up(gemm.n, kTile); }

  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    return cuda::launch({as_function(general), grid_size(tiles(gemm), gemm.max_sms), kThreads}, &gemm, device,
                        stream);
  }
};

}  // namespace

const CudaKernel& general_kernel() {
  static const General kernel;
  return kernel;
}

}  // namespace fp8mm::cuda

#include "backends/cuda/sm80/parts.hpp"

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm80/stores.cuh"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::cuda::sm80 {
namespace {

constexpr int kRows = kPartRows, kCols = kPartCols, kThreads = kRows * kCols / kPacket;
constexpr int kPartsInFlight = 4;

struct Parts {
  Gemm gemm;
  int count;
};

__global__ void __launch_bounds__(kThreads) finish_parts(const __grid_constant__ Parts parts) {
  __shared__ TileScales<kRows, kCols> scales;
  const Gemm& gemm = parts.gemm;
  const uint32_t columns = divide_up(gemm.n, kCols), first_n = blockIdx.x % columns * kCols;
  const TileRows rows{int64_t{blockIdx.x / columns} * kRows, gemm.m, 0, 0, false};
  const OwnPackets<kThreads, kRows, kCols> own(gemm, rows, first_n);
  const int count = own.first_row < own.end_row ? parts.count : 0;
  const auto load = [&](RawPacket<float>(&loaded)[kPartsInFlight], int first) {
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      const float* sums = part_sums(gemm, first + i, rows.first + own.first_row) + first_n + own.col;
      loaded[i] = first + i < count ? *reinterpret_cast<const RawPacket<float>*>(sums) : RawPacket<float>{};
    }
  };
  let_next_kernel_start();
  wait_for_previous_kernel();

  // The first parts are on their way while the thread waits for its scale.
  RawPacket<float> loaded[kPartsInFlight];
  load(loaded, 0);
  scales.load<kThreads>(gemm, rows, first_n, threadIdx.x);
  Packet total = {};
  for (int first = 0; first < count; first += kPartsInFlight) {
    if (first > 0) load(loaded, first);
#pragma unroll
    for (int i = 0; i < kPartsInFlight * kPacket; ++i)
      total.at[i % kPacket] += from_bits(loaded[i / kPacket].words[i % kPacket]);
  }
  __syncthreads();
  store_tile<kThreads>(gemm, rows, first_n, scales, [&](int, int) { return total; });
}

}  // namespace

Status add_parts(const Gemm& gemm, int parts, const Device& device, void* stream) {
  const Parts job{gemm, parts};
  return launch({as_function(finish_parts), dim3(count_tiles(gemm, kRows, kCols)), dim3(kThreads)}, &job,
                device, stream);
}

Status load_add_parts() { return load(as_function(finish_parts)); }

}  // namespace fp8mm::cuda::sm80

// Finds the scales of y's rows and columns, ahead of the quantiser of tiles. A block takes 128 rows of as
// many columns as a warp reads at once, and each warp goes down its share of those rows. A thread holds only
// maxima, so many blocks fit on a multiprocessor, and it makes the gradients of a gate and of its up from one
// read.
#pragma once

#include "backends/gpu/grid.cuh"
#include "backends/gpu/quantize/block_scale.cuh"
#include "backends/gpu/quantize/tile_sources.cuh"

namespace fp8mm::gpu::tiled {

struct RowScales {
  Quantize job;
  Matrix of_rows, of_cols;  // Either may be absent.
  uint32_t down, across;    // The number of blocks each way.
};

__global__ void reset_scales(const __grid_constant__ RowScales scales) {
  wait_for_previous_kernel();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (scales.of_rows.type && index < scales.job.rows) *element<float>(scales.of_rows, index, 0) = 0.0f;
  if (scales.of_cols.type && index < scales.job.cols) *element<float>(scales.of_cols, index, 0) = 0.0f;
}

// Positive floats order like their bits, so the atomic is an integer one, and exact.
__device__ inline void raise_scale(const Quantize& job, const Matrix& scales, int64_t index, uint32_t amax) {
  if (scales.type) atomicMax(element<uint32_t>(scales, index, 0), to_bits(find_scale(job, amax)));
}

// Raises `cols` to the packet's finite magnitudes, and returns the largest of those.
__device__ inline uint32_t measure_packet(Packet packet, uint32_t (&cols)[kPacket]) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : packet.at) largest = larger_magnitude(largest, value);
  if (__builtin_expect(largest >= kFloatInfinity, false)) {
#pragma unroll
    for (float& value : packet.at) value = is_finite(value) ? value : 0.0f;
    largest = packet.largest();
  }
#pragma unroll
  for (int i = 0; i < kPacket; ++i) cols[i] = larger_magnitude(cols[i], packet.at[i]);
  return largest;
}

template <class T, Source Kind>
__global__ void __launch_bounds__(kThreads, 3) find_row_scales(const __grid_constant__ RowScales scales) {
  constexpr int kHalves = Kind == Source::kGradient ? 2 : 1, kWarpRows = kTile / (kThreads / kWarpThreads);
  constexpr int kInFlight = Kind == Source::kAny ? 1 : Kind == Source::kGradient ? 2 : 4;
  __shared__ uint32_t amax[kHalves][kPacket][kWarpThreads];
  const Quantize& job = scales.job;
  // The blocks go from the last row to the first, so the next kernel finds its first rows in the cache.
  const uint32_t block = row_of_block(), width = job.cols / kHalves;
  if (block >= scales.down * scales.across) return;
  const uint32_t top = (scales.down - 1 - block / scales.across) * kTile + warp_index() * kWarpRows;
  const uint32_t left = block % scales.across * kWarpCols, col = left + lane_index() * kPacket;
  for (int i = threadIdx.x; i < kHalves * kWarpCols; i += kThreads) (&amax[0][0][0])[i] = 0;
  __syncthreads();
  let_next_kernel_start();
  wait_for_previous_kernel();

  uint32_t cols[kHalves][kPacket] = {}, own_row = 0;  // Lane i keeps the maximum of the warp's row i.
#pragma unroll 1
  for (int first = 0; first < kWarpRows; first += kInFlight) {
    Inputs<T, Kind> inputs[kInFlight];
#pragma unroll
    for (int r = 0; r < kInFlight; ++r) inputs[r].load(job, top + first + r, col, col < width, true);
#pragma unroll
    for (int r = 0; r < kInFlight; ++r) {
      uint32_t largest = 0;
#pragma unroll
      for (int half = 0; half < kHalves; ++half)
        largest = max(largest, measure_packet(inputs[r].values(half), cols[half]));
      largest = warp_max(largest);
      if (lane_index() == first + r) own_row = largest;
    }
  }
  if (lane_index() < kWarpRows && top + lane_index() < job.rows)
    raise_scale(job, scales.of_rows, top + lane_index(), own_row);
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
#pragma unroll
    for (int i = 0; i < kPacket; ++i) atomicMax(&amax[half][i][lane_index()], cols[half][i]);
  }
  __syncthreads();
  for (uint32_t index = threadIdx.x; index < kHalves * kWarpCols; index += kThreads) {
    const uint32_t half = index / kWarpCols, own = index % kWarpCols;
    if (left + own < width)
      raise_scale(job, scales.of_cols, half * width + left + own, amax[half][own % kPacket][own / kPacket]);
  }
}

}  // namespace fp8mm::gpu::tiled

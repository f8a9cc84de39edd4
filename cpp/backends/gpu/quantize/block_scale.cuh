// Finds the scale of what a thread block, or some lanes of a warp, have read.
#pragma once

#include <bit>

#include "backends/gpu/quantize/encoder.cuh"

namespace fp8mm::gpu {

inline constexpr int kMaxThreads = 1024;

__device__ inline float find_scale(const Quantize& job, uint32_t amax) {
  return scale_for(from_bits(amax), job.amax_limit, job.power_of_two, format_of(job.q.type));
}

// The maximum over a thread block. A barrier must lie between two calls.
__device__ inline uint32_t block_max(uint32_t value) {
  __shared__ uint32_t by_warp[kMaxThreads / kWarpThreads];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % kWarpThreads;
  value = warp_max(value);
  if (lane == 0) by_warp[thread / kWarpThreads] = value;
  __syncthreads();
  return warp_max(lane < blockDim.x * blockDim.y / kWarpThreads ? by_warp[lane] : 0);
}

// Quantises a packet whose block of scales lies in neighbouring lanes. A whole warp calls it.
__device__ inline void quantize_across_lanes(const Quantize& job, const Packet& packet, int64_t row,
                                             uint32_t col) {
  const int lanes = job.scale.block_cols / kPacket;
  uint32_t amax = packet.largest();
  if (amax >= kFloatInfinity) amax = packet.largest_finite();
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2)
    amax = max(amax, shuffle_xor(amax, distance & (lanes - 1)));
  if (col >= job.cols) return;
  const float scale = find_scale(job, amax);
  if ((lane_index() & (lanes - 1)) == 0)
    *element<float>(job.scale.values, row, col >> (__ffs(job.scale.block_cols) - 1)) = scale;
  store_codes<true>(job, Encoder(job, divisor_for(amax, scale)).encode(packet), row, col);
}

inline constexpr int kWarpCols = kWarpThreads * kPacket;

inline bool has_blocks_across_lanes(const Quantize& job) {
  const int32_t width = job.scale.block_cols;
  return !job.fixed_scale && job.scale.block_rows == 1 && width >= kPacket && width <= kWarpCols &&
         std::has_single_bit<uint32_t>(width) && has_whole_packets(job);
}

}  // namespace fp8mm::gpu

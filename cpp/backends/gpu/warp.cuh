// A thread's place in a one-dimensional block, and sums over its warp.
#pragma once

#include "vendor/device.cuh"

namespace fp8mm::gpu {

__device__ inline int lane_index() { return threadIdx.x % kWarpThreads; }
__device__ inline int warp_index() { return threadIdx.x / kWarpThreads; }

// The sum over this lane and those below it.
template <class T>
__device__ T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const T below = shuffle_up(value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

// The block's and the warp's primitives as one type, for the code that SYCL shares. SYCL has a type with the
// same members.
struct Thread {
  static constexpr int kLanes = kWarpThreads;

  __device__ static int lane() { return lane_index(); }
  __device__ static int warp() { return warp_index(); }
  __device__ static int index() { return threadIdx.x; }
  __device__ static uint32_t block_threads() { return blockDim.x; }
  __device__ static uint32_t block() { return blockIdx.x; }
  __device__ static void sync_block() { __syncthreads(); }
  __device__ static void count(int32_t& shared) { atomicAdd(&shared, 1); }

  __device__ static LaneMask ballot(bool condition) { return gpu::ballot(condition); }
  __device__ static int count_lanes(LaneMask lanes) { return gpu::count_lanes(lanes); }
  __device__ static int lowest_lane(LaneMask lanes) { return gpu::lowest_lane(lanes); }
  __device__ static uint32_t shuffle(uint32_t value, int lane) { return gpu::shuffle(value, lane); }
  // Every lane must name the same `lane`.
  __device__ static uint32_t broadcast(uint32_t value, int lane) { return gpu::broadcast(value, lane); }

  template <class T>
  __device__ static T running_sum(T value) {
    return gpu::running_sum(value);
  }
};

}  // namespace fp8mm::gpu

// A cluster of one block, for GPUs without clusters.
#pragma once

#include "vendor/device.cuh"

namespace fp8mm::gpu {

struct LoneBlock {
  // The cluster's place along the grid's x, this block's place in the cluster, and the cluster's size.
  __device__ static unsigned index() { return blockIdx.x; }
  __device__ static unsigned rank() { return 0; }
  __device__ static unsigned blocks() { return 1; }

  __device__ static void sync() { __syncthreads(); }

  // Reads this address in the shared memory of the block with the given rank.
  template <class T>
  __device__ static T read(T* shared, unsigned) {
    return *shared;
  }

  // Every thread calls both: the first after its last read(), and the second before it ends.
  __device__ static void finish_reading() {}
  __device__ static void wait_for_readers() {}
};

}  // namespace fp8mm::gpu

// The benchmark's own kernels. Neither multiplies anything.
//
// read_weights is the floor for a GEMM that must fetch its weights from memory. The grid strides over them
// with several 16-byte loads in flight per thread, and takes half of each multiprocessor's threads, so that
// the next launch is already resident when this one ends.
#include <cstdint>

namespace {

constexpr int kLoadsInFlight = 4;
#if __CUDA_ARCH__ >= 1200
constexpr int kResidentBlocks = 1;  // A multiprocessor of sm120 holds only 1536 threads.
#else
constexpr int kResidentBlocks = 2;
#endif

__device__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The asm is volatile, so that the compiler moves no load ahead of the wait.
__device__ uint4 load_once(const uint4* address) {
  uint4 value;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(address));
  return value;
}

}  // namespace

// With `early` it reads without waiting for the previous kernel, as a GEMM with constant weights may.
// With `report` it adds every 32-bit word to *checksum, which shows that all were read.
extern "C" __global__ void __launch_bounds__(1024, kResidentBlocks)
    read_weights(const uint4* weights, uint64_t count, int early, int report, uint32_t* checksum) {
  let_next_kernel_start();
  if (!early) wait_for_previous_kernel();
  const uint64_t stride = uint64_t{gridDim.x} * blockDim.x;
  uint32_t sum = 0;
#pragma unroll 1
  for (uint64_t first = blockIdx.x * blockDim.x + threadIdx.x; first < count;
       first += kLoadsInFlight * stride) {
    uint4 loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * stride < count) loaded[i] = load_once(weights + first + i * stride);
    }
#pragma unroll
    for (const uint4& words : loaded) sum += words.x + words.y + words.z + words.w;
  }
  if (early) wait_for_previous_kernel();
  // The second condition almost never holds, but it keeps the loads alive when nothing is reported.
  if (report || sum == UINT32_MAX) atomicAdd(checksum, sum);
}

// Stands for the norm or activation between two GEMMs of a model: short, and unaware of dependent launch.
extern "C" __global__ void unrelated(uint32_t* counters) {
  ++counters[blockIdx.x * blockDim.x + threadIdx.x];
}

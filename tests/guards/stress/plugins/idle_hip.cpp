// The HIP runtime of a machine with an MI300X and an MI350X. See idle.hpp.
#include <hip/hip_runtime_api.h>

#include <cstring>

#include "idle.hpp"

namespace {

struct Gpu {
  const char* architecture;
  int units, shared_kb;
};

constexpr Gpu kGpus[] = {{"gfx942", 304, 64}, {"gfx950", 256, 160}};

thread_local int current = 0;

}  // namespace

hipError_t hipGetDeviceCount(int* count) { return *count = std::size(kGpus), hipSuccess; }
hipError_t hipGetDevice(int* index) { return *index = current, hipSuccess; }
hipError_t hipSetDevice(int index) { return current = index, hipSuccess; }
hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t) { return idle::fault; }
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void*) {
  return *attributes = {}, hipSuccess;
}
hipError_t hipMemsetAsync(void* target, int, size_t, hipStream_t) {
  return idle::holds(target, "the memory is null") ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index) {
  *properties = {};
  std::strcpy(properties->gcnArchName, kGpus[index].architecture);
  properties->multiProcessorCount = kGpus[index].units;
  properties->sharedMemPerBlock = kGpus[index].shared_kb << 10;
  properties->l2CacheSize = 4 << 20;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t shared_bytes, hipStream_t) {
  const bool right = idle::can_launch(grid, block, shared_bytes, kGpus[current].shared_kb << 10) &&
                     idle::holds(uint64_t{grid.x} * block.x <= UINT32_MAX, "the grid has too many threads");
  return right ? hipSuccess : hipErrorInvalidValue;
}

#include "backends/hip/driver.hpp"

namespace fp8mm::hip {

Status check(hipError_t error, const char* doing) {
  if (error == hipSuccess) return {};
  // The caller shares the runtime, and would otherwise find this error after their own next launch.
  static_cast<void>(hipGetLastError());
  return {FP8MM_DEVICE_ERROR, std::string("HIP failed while ") + doing + ": " + hipGetErrorString(error)};
}

}  // namespace fp8mm::hip

namespace fp8mm::gpu {

using hip::check;

DeviceScope::DeviceScope(int index) {
  hipError_t error = hipGetDevice(&previous_);
  if (error == hipSuccess && previous_ != index) {
    error = hipSetDevice(index);
    switched_ = error == hipSuccess;
  }
  status_ = check(error, "selecting the device");
}

DeviceScope::~DeviceScope() {
  if (switched_) static_cast<void>(hipSetDevice(previous_));
}

Status launch(const Launch& launch, const void* argument, const Device&, void* stream) {
  void* arguments[] = {const_cast<void*>(argument)};
  return check(hipLaunchKernel(launch.function, launch.grid, launch.block, arguments, launch.shared_bytes,
                               static_cast<hipStream_t>(stream)),
               "launching a kernel");
}

Status clear(void* target, size_t bytes, void* stream) {
  return check(hipMemsetAsync(target, 0, bytes, static_cast<hipStream_t>(stream)), "clearing memory");
}

Status load(const void* function) {
  hipFuncAttributes attributes;
  return check(hipFuncGetAttributes(&attributes, function), "loading a kernel");
}

// On AMD's GPUs, a kernel needs no permission to use all shared memory.
Status allow_all_shared_memory(const void*, const Device&) { return {}; }

}  // namespace fp8mm::gpu

// The plug-in's use of the CUDA driver: its functions, its errors, and the permission to use all shared
// memory.
#pragma once

#include <cuda.h>

#include <atomic>

#include "backends/gpu/runtime.hpp"

namespace fp8mm::cuda {

// The driver's functions are found through the runtime, so that the plug-in loads on a machine without a
// driver.
struct Driver {
  decltype(&cuGetErrorString) error_string;
  decltype(&cuDeviceGet) get_device;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuCtxGetCurrent) current_context;
  CUresult (*current_device)(CUdevice*);
  decltype(&cuCtxGetId) context_id;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
};

// open_driver() must succeed before anything below is used.
Status open_driver(int device_count);
const Driver& driver();

// `doing` completes "CUDA failed while ...".
Status check(cudaError_t error, const char* doing);
Status check(CUresult error, const char* doing);

// Calls allow_all_shared_memory() once for each context. The permission belongs to a context, and asking for
// it at every launch is slow.
class SharedMemoryPermit {
 public:
  Status ensure(std::initializer_list<const void*> kernels, const Device& device) const;

 private:
  // For each device, the last context that got the permission, as its id plus one. Devices from kDevices on
  // share these entries.
  static constexpr int kDevices = 16;
  mutable std::atomic<unsigned long long> contexts_[kDevices] = {};
};

}  // namespace fp8mm::cuda

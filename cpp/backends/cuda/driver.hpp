// The plug-in's use of the CUDA driver: errors, contexts and launches.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>

#include "core/backend.hpp"

namespace fp8mm::cuda {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

// Found through the runtime, so that the plug-in loads on a machine without a driver.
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

// Must succeed before anything below is used.
Status open_driver(int device_count);
const Driver& driver();

// `doing` completes "CUDA failed while ...".
Status check(cudaError_t error, const char* doing);
Status check(CUresult error, const char* doing);

// Makes a device current for a scope. The caller's context is used if it is on that device, and put back if
// not. cudaSetDevice would instead leave a context behind on device 0 in a thread that had none.
class DeviceScope {
 public:
  explicit DeviceScope(int index);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  const Status& status() const { return status_; }

 private:
  Status status_;
  bool pushed_ = false;
};

inline constexpr dim3 kNoCluster{0, 0, 0};

struct Launch {
  const void* function;
  dim3 grid, block;
  dim3 cluster = kNoCluster;
  int shared_bytes = 0;
};

template <class Argument>
const void* as_function(void (*kernel)(Argument)) {
  return reinterpret_cast<const void*>(kernel);
}

// The blocks for a kernel that loops over its tiles. No more blocks than max_sms can occupy no more than
// that.
inline unsigned grid_size(int64_t tiles, int max_sms) {
  return static_cast<unsigned>(std::min<int64_t>(tiles, max_sms ? max_sms : INT32_MAX));
}

// Enqueues a kernel that takes one argument and calls wait_for_previous_kernel().
Status launch(const Launch& launch, const void* argument, const Device& device, void* stream);

// Loads a kernel's code into the current context.
Status load(const void* function);

Status allow_all_shared_memory(const void* function, const Device& device);

// The same, once for each context: the permission belongs to one, and asking for it at every launch is slow.
class SharedMemoryPermit {
 public:
  Status ensure(std::initializer_list<const void*> kernels, const Device& device) const;

 private:
  mutable std::atomic<unsigned long long> context_ = ~0ull;
};

// Hopper and later have clusters, and let a kernel start before the previous one has ended.
inline bool has_clusters(const Device& device) { return device.clusters[1] > 0; }

}  // namespace fp8mm::cuda

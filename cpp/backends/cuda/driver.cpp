#include "backends/cuda/driver.hpp"

#include <memory>

namespace fp8mm::cuda {
namespace {

// The CUDA release whose function signatures Driver holds.
constexpr unsigned kInterfaceVersion = 12000;

Driver functions;
// Indexed by device. Each context is retained on first need and never released.
std::unique_ptr<std::atomic<CUcontext>[]> primary_contexts;

Status failure(const char* doing, const char* reason) {
  return {FP8MM_DEVICE_ERROR, std::string("CUDA failed while ") + doing + ": " + reason};
}

}  // namespace

Status open_driver(int device_count) {
  primary_contexts = std::make_unique<std::atomic<CUcontext>[]>(device_count);
  Status status;
  const auto find = [&](auto& function, const char* name) {
    void* address = nullptr;
    cudaGetDriverEntryPointByVersion(name, &address, kInterfaceVersion, cudaEnableDefault);
    if (!address)
      status = {FP8MM_UNSUPPORTED, std::string("the NVIDIA driver lacks ") + name + "; update it"};
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(address);
  };
  find(functions.error_string, "cuGetErrorString");
  find(functions.get_device, "cuDeviceGet");
  find(functions.retain_primary_context, "cuDevicePrimaryCtxRetain");
  find(functions.current_context, "cuCtxGetCurrent");
  find(functions.current_device, "cuCtxGetDevice");
  find(functions.context_id, "cuCtxGetId");
  find(functions.push_context, "cuCtxPushCurrent");
  find(functions.pop_context, "cuCtxPopCurrent");
  find(functions.encode_tensor_map, "cuTensorMapEncodeTiled");
  return status;
}

const Driver& driver() { return functions; }

Status check(cudaError_t error, const char* doing) {
  return error == cudaSuccess ? Status{} : failure(doing, cudaGetErrorString(error));
}

Status check(CUresult error, const char* doing) {
  if (error == CUDA_SUCCESS) return {};
  const char* reason = nullptr;
  functions.error_string(error, &reason);
  return failure(doing, reason ? reason : "unknown error");
}

Status SharedMemoryPermit::ensure(std::initializer_list<const void*> kernels, const Device& device) const {
  unsigned long long context = 0;
  Status status = check(functions.context_id(nullptr, &context), "finding the context");
  auto& permitted = contexts_[device.index % kDevices];
  if (permitted == context + 1) return status;
  for (const void* kernel : kernels) {
    if (status.ok()) status = allow_all_shared_memory(kernel, device);
  }
  if (status.ok()) permitted = context + 1;
  return status;
}

}  // namespace fp8mm::cuda

namespace fp8mm::gpu {

using cuda::check, cuda::functions, cuda::primary_contexts;

DeviceScope::DeviceScope(int index) {
  CUdevice wanted = 0, current = 0;
  CUresult result = functions.get_device(&wanted, index);
  CUcontext context = nullptr;
  if (result == CUDA_SUCCESS) result = functions.current_context(&context);
  if (context && functions.current_device(&current) == CUDA_SUCCESS && current == wanted) return;
  context = primary_contexts[index];
  if (result == CUDA_SUCCESS && !context) {
    result = functions.retain_primary_context(&context, wanted);
    if (result == CUDA_SUCCESS) primary_contexts[index] = context;
  }
  if (result == CUDA_SUCCESS) result = functions.push_context(context);
  pushed_ = result == CUDA_SUCCESS;
  status_ = check(result, "selecting the device");
}

DeviceScope::~DeviceScope() {
  CUcontext popped;
  if (pushed_) functions.pop_context(&popped);
}

Status launch(const Launch& launch, const void* argument, const Device& device, void* stream) {
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {launch.cluster.x, launch.cluster.y, launch.cluster.z};
  cudaLaunchConfig_t config = {};
  config.gridDim = launch.grid;
  config.blockDim = launch.block;
  config.dynamicSmemBytes = launch.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = attributes;
  config.numAttrs = !has_clusters(device) ? 0 : launch.cluster.x ? 2 : 1;
  void* arguments[] = {const_cast<void*>(argument)};
  return check(cudaLaunchKernelExC(&config, launch.function, arguments), "launching a kernel");
}

Status clear(void* target, size_t bytes, void* stream) {
  return check(cudaMemsetAsync(target, 0, bytes, static_cast<cudaStream_t>(stream)), "clearing memory");
}

Status load(const void* function) {
  cudaFuncAttributes attributes;
  return check(cudaFuncGetAttributes(&attributes, function), "loading a kernel");
}

Status allow_all_shared_memory(const void* function, const Device& device) {
  return check(
      cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, device.shared_bytes),
      "loading a kernel");
}

}  // namespace fp8mm::gpu

// The CUDA runtime and driver of a machine with one GPU of each kind. See idle.hpp.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstring>
#include <map>

#include "idle.hpp"
#include "idle_tensor_maps.hpp"

namespace {

using idle::holds;

struct Gpu {
  int capability, units, shared_kb;
};

// An A100, an A10, an L4, an H100 and a slice of one, a B200 and an RTX 5090.
constexpr Gpu kGpus[] = {{80, 108, 163}, {86, 72, 99},    {89, 58, 99},  {90, 132, 227},
                         {90, 16, 227},  {100, 148, 227}, {120, 170, 99}};
constexpr int kHopper = 90, kSharedWithoutPermit = 48 << 10, kLargestCluster = 8;

// A device's context is the address of its entry above.
thread_local const Gpu* current = nullptr;

// For each kernel and device, the shared memory that was asked for. Kernels register as the plug-in loads.
auto& permits() {
  static auto* all = new std::map<const void*, std::array<std::atomic<int>, std::size(kGpus)>>;
  return *all;
}

std::atomic<int>& permit(const void* kernel) { return permits().at(kernel).at(current - kGpus); }

cudaError_t error_unless(bool right) { return right ? cudaSuccess : cudaErrorInvalidValue; }

bool has_context() { return holds(current, "no device is current"); }

bool can_form(dim3 cluster, dim3 grid) {
  const unsigned blocks = cluster.x * cluster.y * cluster.z;
  return holds(blocks > 0 && blocks <= kLargestCluster, "a cluster has no blocks, or too many") &&
         holds(grid.x % cluster.x + grid.y % cluster.y + grid.z % cluster.z == 0,
               "the grid is not a whole number of clusters");
}

void* driver_function(std::string_view name) {
  const auto address = [](auto function) { return reinterpret_cast<void*>(+function); };
  const std::map<std::string_view, void*> functions = {
      {"cuGetErrorString", address([](CUresult, const char** text) { return *text = idle::fault, 0; })},
      {"cuDeviceGet", address([](CUdevice* device, int index) { return *device = index, 0; })},
      {"cuDevicePrimaryCtxRetain",
       address([](const Gpu** context, CUdevice device) { return *context = kGpus + device, 0; })},
      {"cuCtxGetCurrent", address([](const Gpu** context) { return *context = current, 0; })},
      {"cuCtxGetDevice", address([](CUdevice* device) { return *device = current - kGpus, 0; })},
      {"cuCtxGetId", address([](CUcontext, unsigned long long* id) { return *id = current - kGpus, 0; })},
      {"cuCtxPushCurrent", address([](const Gpu* context) { return current = context, 0; })},
      {"cuCtxPopCurrent",
       address([](const Gpu** context) { return *context = current, current = nullptr, 0; })},
      {"cuTensorMapEncodeTiled", address(idle::encode_tensor_map)}};
  return functions.at(name);
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = std::size(kGpus), cudaSuccess; }
cudaError_t cudaGetDevice(int* index) { return *index = current - kGpus, error_unless(has_context()); }
const char* cudaGetErrorString(cudaError_t) { return idle::fault; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = driver_function(name);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  const Gpu& gpu = kGpus[index];
  *properties = {};
  std::strcpy(properties->name, "An idle GPU");
  properties->major = gpu.capability / 10, properties->minor = gpu.capability % 10;
  properties->multiProcessorCount = gpu.units;
  properties->sharedMemPerBlockOptin = gpu.shared_kb << 10;
  properties->l2CacheSize = 50 << 20;
  properties->memoryBusWidth = 5120;
  properties->clusterLaunch = gpu.capability >= kHopper;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = 2'600'000;
  return error_unless(holds(attribute == cudaDevAttrMemoryClockRate, "the attribute is unknown"));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  if (!has_context()) return cudaErrorInvalidValue;
  *attributes = {};
  attributes->ptxVersion = current->capability;
  return error_unless(holds(permits().contains(kernel), "the kernel is unknown"));
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  if (!has_context()) return cudaErrorInvalidValue;
  permit(kernel).store(bytes, std::memory_order_relaxed);
  return error_unless(holds(bytes <= current->shared_kb << 10, "the device has less shared memory"));
}

cudaError_t cudaOccupancyMaxActiveClusters(int* count, const void*, const cudaLaunchConfig_t* config) {
  *count = current->units / config->attrs[0].val.clusterDim.x;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* target, int, size_t, cudaStream_t) {
  return error_unless(has_context() && holds(target, "the memory is null"));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  if (!has_context()) return cudaErrorInvalidValue;
  const int limit = std::max(kSharedWithoutPermit, permit(kernel).load(std::memory_order_relaxed));
  bool right = idle::can_launch(config->gridDim, config->blockDim, config->dynamicSmemBytes, limit) &&
               holds(config->numAttrs == 0 || current->capability >= kHopper, "the attributes need Hopper");
  for (unsigned i = 0; i < config->numAttrs && right; ++i) {
    const auto& cluster = config->attrs[i].val.clusterDim;
    if (config->attrs[i].id == cudaLaunchAttributeClusterDimension)
      right = can_form({cluster.x, cluster.y, cluster.z}, config->gridDim);
  }
  return error_unless(right);
}

// nvcc generates the calls of the rest. The last three serve <<<...>>>, which the plug-in doesn't use.
extern "C" {

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 0; }
void __cudaRegisterVar() {}
void __cudaRegisterFunction(void**, const void* kernel) { permits()[kernel]; }
void __cudaPopCallConfiguration() { std::abort(); }
void __cudaGetKernel() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }

}  // extern "C"

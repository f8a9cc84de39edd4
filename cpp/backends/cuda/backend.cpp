// The CUDA plug-in's entry point: its devices and its kernel table.
#include "backends/gpu/backend.hpp"
#include "backends/cuda/blackwell/table.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/occupancy.hpp"
#include "backends/cuda/selective/selective.hpp"
#include "backends/cuda/sm80/table.hpp"
#include "backends/cuda/sm90/quantizer.hpp"
#include "backends/cuda/sm90/table.hpp"
#include "backends/cuda/sm90_registers/table.hpp"
#include "backends/gpu/entry.hpp"

namespace fp8mm::cuda {
namespace {

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend()
      : GpuBackend({sm90::make_kernels, sm90_registers::make_kernels, blackwell::make_kernels,
                    sm80::make_kernels, selective::make_kernels}) {}

  Status count_devices(int& count) const override {
    int driver_version = 0;
    if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0) {
      return {FP8MM_UNSUPPORTED, "there is no NVIDIA driver (libcuda.so.1)"};
    }
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver) {
      return {FP8MM_UNSUPPORTED, "the NVIDIA driver is for CUDA " + std::to_string(driver_version / 1000) +
                                     ", but the plug-in was built with CUDA " +
                                     std::to_string(CUDART_VERSION / 1000) +
                                     "; update the driver, or rebuild with an older toolkit"};
    }
    if (error != cudaSuccess) {
      return {FP8MM_UNSUPPORTED,
              std::string("the NVIDIA driver offers no device: ") + cudaGetErrorString(error)};
    }
    return open_driver(count);
  }

  Status describe(int index, Device& device) const override {
    cudaDeviceProp properties;
    int memory_khz = 0;
    cudaError_t error = cudaGetDeviceProperties(&properties, index);
    if (error == cudaSuccess) error = cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index);
    if (error != cudaSuccess) return check(error, "describing the device");
    device.index = index;
    device.name = properties.name;
    device.architecture = "sm" + std::to_string(10 * properties.major + properties.minor);
    device.units = properties.multiProcessorCount;
    device.cache_bytes = properties.l2CacheSize;
    device.shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
    // Two transfers per clock.
    device.bytes_per_us = 2.0 * memory_khz / 1000 * properties.memoryBusWidth / 8;

    const DeviceScope scope(index);
    if (!scope.status().ok()) return scope.status();
    if (!has_code()) {
      constexpr int kAmpere = 80;
      const char* way_out =
          capability(device) < kAmpere
              ? "it needs an Ampere GPU or later, such as an A100 or an RTX 3060"
              : "run `FP8MM_CUDA=ON pip install .` in fp8mm's source folder to build it for every GPU";
      return {FP8MM_UNSUPPORTED, "the CUDA plug-in has no code for " + device.name + " (" +
                                     device.architecture + "); " + way_out};
    }
    return properties.clusterLaunch ? count_clusters(device) : Status{};
  }

  Status preload(const Device& device) const override {
    const DeviceScope scope(device.index);
    Status status = GpuBackend::preload(device);
    if constexpr (FP8MM_HAS_SM90) {
      if (status.ok()) status = sm90::load_quantizer(device);
    }
    return status;
  }

  Status run(const Pass& pass, const Device& device, void* stream) const override {
    if constexpr (FP8MM_HAS_SM90) {
      if (const auto* job = std::get_if<Quantize>(&pass); job && sm90::suits_quantizer(*job, device)) {
        const DeviceScope scope(device.index);
        return scope.status().ok() ? sm90::quantize(*job, device, stream) : scope.status();
      }
    }
    return GpuBackend::run(pass, device, stream);
  }
};

}  // namespace
}  // namespace fp8mm::cuda

const fp8mm::Backend* fp8mm_plugin(const char* version) {
  return fp8mm::gpu::backend_for<fp8mm::cuda::CudaBackend>(version);
}

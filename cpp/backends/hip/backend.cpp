// The HIP plug-in's entry point: its devices and its kernel table.
#include "backends/gpu/backend.hpp"

#include "backends/gpu/entry.hpp"
#include "backends/gpu/rates.hpp"
#include "backends/hip/ck/table.hpp"
#include "backends/hip/driver.hpp"
#include "backends/hip/runtime.hpp"

namespace fp8mm::hip {
namespace {

// This goes by the architecture's name, as some releases of the runtime abort when they look for code that is
// not there.
Status check_architecture(const Device& device) {
  const std::string built = FP8MM_HIP_ARCHITECTURES;  // Such as "gfx942, gfx950".
  if ((" " + built + ",").find(" " + device.architecture + ",") != built.npos) return {};
  return {FP8MM_UNSUPPORTED, "the HIP plug-in has no code for " + device.name + " (" + device.architecture +
                                 "), only for " + built +
                                 "; use an MI300 (gfx942) or MI350 (gfx950), with a plug-in built for it"};
}

class HipBackend final : public GpuBackend {
 public:
  HipBackend() : GpuBackend({xdl::make_kernels}) {}

  Status count_devices(int& count) const override {
    if (Status status = open_runtime(); !status.ok()) return status;
    const hipError_t error = hipGetDeviceCount(&count);
    if (error == hipSuccess && count > 0) return {};
    static_cast<void>(hipGetLastError());
    return {FP8MM_UNSUPPORTED,
            std::string("the HIP runtime finds no device (") +
                hipGetErrorString(error ? error : hipErrorNoDevice) +
                "); if this machine has an AMD GPU, check the amdgpu driver, access to /dev/kfd, and "
                "HIP_VISIBLE_DEVICES"};
  }

  Status describe(int index, Device& device) const override {
    hipDeviceProp_t properties;
    if (Status status = check(hipGetDeviceProperties(&properties, index), "describing the device");
        !status.ok())
      return status;
    const std::string_view target = properties.gcnArchName;  // Such as "gfx942:sramecc+:xnack-".
    device.index = index;
    device.architecture = target.substr(0, target.find(':'));
    device.name = properties.name[0] ? properties.name : "AMD GPU";
    device.units = properties.multiProcessorCount;
    device.cache_bytes = properties.l2CacheSize;
    device.shared_bytes = static_cast<int>(properties.sharedMemPerBlock);
    // The clock is in kHz. On these chips HBM3 makes four transfers for each of its ticks.
    device.bytes_per_us = 4.0 * properties.memoryClockRate / 1000 * properties.memoryBusWidth / 8;
    // A virtual machine may hide the clock or the bus width, and the cost models divide by the bandwidth. An
    // MI300X's bandwidth then stands in.
    constexpr double kTypicalBytesPerUs = 5.3e6;
    if (device.bytes_per_us <= 0) device.bytes_per_us = kTypicalBytesPerUs;
    return check_architecture(device);
  }
};

}  // namespace
}  // namespace fp8mm::hip

// An MI300's nominal rate: 1024 a clock, at 2 GHz.
double fp8mm::gpu::product_microseconds(const Device&) { return 1 / (1024 * 2000.0); }

const fp8mm::Backend* fp8mm_plugin(const char* version) {
  return fp8mm::gpu::backend_for<fp8mm::hip::HipBackend>(version);
}

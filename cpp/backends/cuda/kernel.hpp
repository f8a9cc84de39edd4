// An entry of the CUDA kernel table.
#pragma once

#include "backends/cuda/driver.hpp"

namespace fp8mm::cuda {

class CudaKernel : public Kernel {
 public:
  using Kernel::Kernel;

  Status launch(const Gemm& gemm, const Device& device, int schedule, void* stream) const final {
    const DeviceScope scope(device.index);
    return scope.status().ok() ? enqueue(gemm, device, schedule, stream) : scope.status();
  }

  // These two run with the device current.
  virtual Status preload(const Device& device) const = 0;

 private:
  virtual Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const = 0;
};

}  // namespace fp8mm::cuda

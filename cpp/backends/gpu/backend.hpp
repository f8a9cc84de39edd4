// The part of a back end that CUDA and HIP share. A plug-in adds its devices and its own kernels.
#pragma once

#include "backends/gpu/kernel.hpp"

namespace fp8mm::gpu {

class GpuBackend : public Backend {
 public:
  // The table holds the kernels that these functions make, and then the general ones.
  explicit GpuBackend(std::initializer_list<KernelList (*)()> families);

  Status preload(const Device& device) const override;
  std::span<const Kernel* const> kernels() const final { return table_; }
  Status run(const Pass& pass, const Device& device, void* stream) const override;

 private:
  KernelList kernels_;
  std::vector<const Kernel*> table_;
};

}  // namespace fp8mm::gpu

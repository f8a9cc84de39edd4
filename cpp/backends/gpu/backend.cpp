#include "backends/gpu/backend.hpp"

#include <iterator>

#include "backends/gpu/general/general.hpp"
#include "backends/gpu/passes/passes.hpp"
#include "backends/gpu/quantize/quantize.hpp"

namespace fp8mm::gpu {

GpuBackend::GpuBackend(std::initializer_list<KernelList (*)()> families) {
  for (const auto make_kernels : families) std::ranges::move(make_kernels(), std::back_inserter(kernels_));
  kernels_.push_back(general::make_kernel());
  kernels_.push_back(general::make_weight_only_kernel());
  kernels_.push_back(general::make_selective_kernel());
  for (const auto& kernel : kernels_) table_.push_back(kernel.get());
}

Status GpuBackend::preload(const Device& device) const {
  const DeviceScope scope(device.index);
  Status status = scope.status();
  for (const auto load_part :
       {load_quantizers, load_sparsifiers, load_block_quantizers, load_transposing_quantizers,
        load_tile_quantizers, load_dequantizer, load_normed_quantizers, load_transform, load_repack,
        load_route, load_combine}) {
    if (status.ok()) status = load_part();
  }
  for (const auto& kernel : kernels_) {
    if (status.ok() && kernel->runs_on(device)) status = kernel->preload(device);
  }
  return status;
}

Status GpuBackend::run(const Pass& pass, const Device& device, void* stream) const {
  const DeviceScope scope(device.index);
  if (!scope.status().ok()) return scope.status();
  return std::visit([&](const auto& job) { return enqueue(job, device, stream); }, pass);
}

}  // namespace fp8mm::gpu

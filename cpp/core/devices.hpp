// The process's back ends and devices, each opened on its first use and never closed.
#pragma once

#include "core/backend.hpp"

namespace fp8mm {

// A device, with all that the core keeps about it.
struct Target {
  fp8mm_backend backend_id;
  const Backend* backend;
  std::string label;  // "cpu", "cuda:0"
  Device device;
  std::vector<const Kernel*> kernels;       // The back end's kernels that run on this device.
  std::vector<std::string> schedule_lists;  // Each kernel's schedules, as fp8mm_kernel_info gives them.
};

// Returns at least 1, or throws the reason why there is no device.
int count_devices(fp8mm_backend backend);

const Target& find_target(fp8mm_device device);

}  // namespace fp8mm

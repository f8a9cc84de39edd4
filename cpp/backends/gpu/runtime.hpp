// Launching kernels. Each plug-in's driver.cpp defines the functions that are only declared here.
//
// The code in this folder is compiled for both CUDA and HIP. It reaches all that differs between them through
// the headers in "vendor/", a folder that each plug-in has and puts on its include path.
#pragma once

#include <algorithm>

#include "backends/gpu/addressing.hpp"
#include "core/backend.hpp"
#include "vendor/host.hpp"

namespace fp8mm::gpu {

// Hopper and later have clusters, and let a kernel start before the previous one has ended.
inline bool has_clusters(const Device& device) { return device.clusters[1] > 0; }

inline constexpr dim3 kNoCluster{0, 0, 0};

struct Launch {
  const void* function;
  dim3 grid, block;
  dim3 cluster = kNoCluster;  // Ignored on a device without clusters.
  int shared_bytes = 0;
};

template <class Argument>
const void* as_function(void (*kernel)(Argument)) {
  return reinterpret_cast<const void*>(kernel);
}

// The grid of a kernel that loops over its tiles. It keeps to max_sms by having no more blocks than that.
inline unsigned grid_size(int64_t tiles, int max_sms) {
  return static_cast<unsigned>(std::min<int64_t>({tiles, max_sms ? max_sms : tiles, kMaxBlocks}));
}

// Enqueues a kernel that takes one argument and calls wait_for_previous_kernel().
Status launch(const Launch& launch, const void* argument, const Device& device, void* stream);

// Enqueues the zeroing of device memory.
Status clear(void* target, size_t bytes, void* stream);

// Loads a kernel's code onto the current device.
Status load(const void* function);

Status allow_all_shared_memory(const void* function, const Device& device);

}  // namespace fp8mm::gpu

// The passes other than quantising and dequantising, on the current device.
#pragma once

#include "backends/gpu/runtime.hpp"

namespace fp8mm::gpu {

Status enqueue(const Transform& job, const Device& device, void* stream);
Status load_transform();

Status enqueue(const Repack& job, const Device& device, void* stream);
Status load_repack();

Status enqueue(const Route& job, const Device& device, void* stream);
Status load_route();

Status enqueue(const Combine& job, const Device& device, void* stream);
Status load_combine();

}  // namespace fp8mm::gpu

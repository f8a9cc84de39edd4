// The XMX entries of the kernel table.
#pragma once

#include <span>

#include "backends/sycl/kernel.hpp"

namespace fp8mm::intel::xmx {

std::span<const SyclKernel* const> kernels();

// If the driver can't compile the XMX kernels, this renames the device's architecture, so that they aren't
// offered and `info` shows why.
void mark_old_driver(Device& described, const sycl::device& device);

}  // namespace fp8mm::intel::xmx

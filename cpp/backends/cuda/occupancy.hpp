// What only a kernel can tell about the current device.
#pragma once

#include "backends/cuda/driver.hpp"

namespace fp8mm::cuda {

// Whether the plug-in has code for the current device.
bool has_code();

// Fills in device.clusters. A cluster can't span two groups of multiprocessors, and their sizes vary from
// chip to chip, so the counts don't follow from the total.
Status count_clusters(Device& device);

}  // namespace fp8mm::cuda

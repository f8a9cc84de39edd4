// The compiled kernels. The build generates a translation unit for each architecture, from the table in
// CMakeLists.txt.
#pragma once

#include <vector>

#include "backends/cuda/blackwell/staging.hpp"

namespace fp8mm::cuda::blackwell {

struct Entry {
  const char* name;
  Tile tile;
  const void* function;
  // a and b must fit TMA.
  Status (*launch)(const Staged& staged, const Device& device, void* stream);
};

struct Instance {
  std::vector<Entry> entries;
};

std::vector<Instance> instances();

}  // namespace fp8mm::cuda::blackwell

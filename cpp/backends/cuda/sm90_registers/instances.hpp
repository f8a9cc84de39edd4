// The compiled kernels. The build generates a translation unit for each, from the table in CMakeLists.txt.
#pragma once

#include <vector>

#include "backends/cuda/sm90_registers/tile.hpp"

namespace fp8mm::cuda::sm90_registers {

struct Instance {
  const char* name;
  Tile tile;
  const void* function;
};

std::vector<Instance> instances();

}  // namespace fp8mm::cuda::sm90_registers

// The compiled kernels. The build generates them from the table in CMakeLists.txt.
#pragma once

#include <string_view>
#include <sycl/sycl.hpp>
#include <vector>

#include "backends/sycl/xmx/params.hpp"
#include "backends/sycl/xmx/tile.hpp"

namespace fp8mm::intel::xmx {

struct Instance {
  const char* name;
  Tile tile;
  sycl::kernel_id (*id)();
  void (*submit)(sycl::queue& queue, const Params& params, size_t work_groups);
};

std::vector<Instance> instances();

// The architectures that have the instructions, as Device names them.
std::vector<std::string_view> architectures();

}  // namespace fp8mm::intel::xmx

// The families of kernels that only some GPUs run. The build leaves out those of architectures that it isn't
// for.
#pragma once

#include <charconv>

#include "backends/gpu/kernel.hpp"

namespace fp8mm::cuda {

// The compute capability, such as 89 for "sm89".
inline int capability(const Device& device) {
  const std::string& name = device.architecture;
  int number = 0;
  if (name.starts_with("sm")) std::from_chars(name.data() + 2, name.data() + name.size(), number);
  return number;
}

// Hopper and the large Blackwells have no FP8 mma, so there the compiler widens the codes.
inline bool emulates_fp8_mma(const Device& device) {
  return capability(device) >= 90 && capability(device) < 120;
}

inline bool runs_hopper_kernels(const Device& device) { return FP8MM_HAS_SM90 && capability(device) == 90; }

}  // namespace fp8mm::cuda

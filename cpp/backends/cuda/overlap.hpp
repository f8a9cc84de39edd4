// How a Hopper product overlaps the end of the kernel before it.
#pragma once

#include "core/backend.hpp"

namespace fp8mm::cuda {

// How much of the weights to ask for before the previous kernel has ended, in microseconds at full bandwidth:
// into the L2 cache, or into the ring if they are constant.
inline constexpr double kPrefetchUs = 1.1, kEarlyUs = 2.5;

// Whether the weights take so long to read that there is little to gain from overlapping the next product.
inline bool is_long(const Gemm& gemm, const Device& device) {
  constexpr double kLongUs = 10;
  return 1.0 * gemm.n * gemm.k * gemm.batch > kLongUs * device.bytes_per_us;
}

}  // namespace fp8mm::cuda

// A kernel's time, from counts of instructions and bytes. It has not been fitted to a GPU.
#pragma once

#include <algorithm>

#include "backends/gpu/rounds.hpp"

namespace fp8mm::intel {

inline constexpr int kDecodeOperations = 7;  // For one code.

// `tile_operations` counts the operations of every lane separately.
inline double microseconds(const Gemm& gemm, const Device& device, int64_t tiles, double tile_operations,
                           double bytes) {
  // An Xe core has 128 lanes, at 1.6 GHz or more.
  constexpr double kLaunchUs = 3.0, kUnitOperationsPerUs = 128 * 1600.0;
  const double rounds = gpu::count_rounds(tiles, gemm, device);
  return kLaunchUs + std::max(rounds * tile_operations / kUnitOperationsPerUs, bytes / device.bytes_per_us);
}

// The bytes in the matrices of b that the call can reach.
inline double weight_bytes(const Gemm& gemm) {
  const int64_t matrices = gemm.grouped() ? std::min(gemm.batch, gemm.m) : gemm.batch;
  return static_cast<double>(matrices) * static_cast<double>(gemm.n * gemm.k);
}

}  // namespace fp8mm::intel

// How a problem's tiles spread over a device, for grids and cost models. Plain C++, for any GPU's compiler.
#pragma once

#include "backends/gpu/tiling.hpp"
#include "core/backend.hpp"

namespace fp8mm::gpu {

// With groups this is an upper bound, as count_row_tiles() is.
constexpr int64_t count_tiles(const Gemm& gemm, int height, int width) {
  return count_row_tiles(gemm, height) * divide_up(gemm.n, width);
}

// Whether max_sms keeps the product off some of the units.
inline bool is_limited(const Gemm& gemm, const Device& device) {
  return gemm.max_sms && gemm.max_sms < device.units;
}

// The tiles that the busiest unit computes, when only max_sms units may work.
inline double count_rounds(int64_t tiles, const Gemm& gemm, const Device& device) {
  const int units = is_limited(gemm, device) ? gemm.max_sms : device.units;
  return static_cast<double>(divide_up(tiles, units));
}

}  // namespace fp8mm::gpu

// The order of tiles.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>

namespace fp8mm::hip::xdl {

struct TileIndex {
  uint32_t matrix, m, n;
};

// Tiles that run together should share rows of a and b in a cache. The hardware assigns blocks to the dies in
// turn, and each die has its own L2, so each die gets one contiguous stretch of the order. That order goes
// down a narrow strip of tiles, column after column.
__device__ inline TileIndex tile_at(uint32_t index, uint32_t matrices, uint32_t tiles_m, uint32_t tiles_n) {
  constexpr uint32_t kDies = 8, kStrip = 4;
  const uint32_t per_matrix = tiles_m * tiles_n;
  const uint32_t stretch = matrices * per_matrix / kDies;
  if (index < stretch * kDies) index = index % kDies * stretch + index / kDies;

  const uint32_t matrix = index / per_matrix, in_matrix = index % per_matrix;
  const uint32_t first = in_matrix / tiles_n / kStrip * kStrip;
  const uint32_t height = min(tiles_m - first, kStrip), in_strip = in_matrix - first * tiles_n;
  return {matrix, first + in_strip % height, in_strip / height};
}

}  // namespace fp8mm::hip::xdl

// Walks the tiles of a single, batched or grouped problem, and gives each as a single product.
#pragma once

#include "backends/gpu/rounds.hpp"
#include "backends/sycl/elements.hpp"
#include "backends/sycl/thread.hpp"

namespace fp8mm::intel {

using gpu::count_tiles;

// The problem with the tile's matrices alone. With groups, a and d are single matrices, so they don't move.
// Past the last group the result is an empty sum, without scales or a bias.
inline Gemm narrow_to(Gemm gemm, const gpu::TileRows& rows) {
  gemm.m = rows.end;
  gemm.for_each_array([&](const char*, Matrix& array) { array = matrix_at(array, rows.b_matrix); });
  if (rows.past_groups)
    gemm.k = gemm.a_scale.values.type = gemm.b_scale.values.type = gemm.epilogue.bias.type = 0;
  return gemm;
}

// Calls body(the narrowed problem, first row, first column) for each of the work-group's tiles of d.
// Work-groups that run together share their rows of b.
template <class Body>
void for_each_tile(const Item& item, const Gemm& gemm, int height, int width, Body body) {
  const int64_t row_tiles = gpu::count_row_tiles(gemm, height), tiles = count_tiles(gemm, height, width);
  for (int64_t tile = item.group_index(); tile < tiles; tile += item.groups()) {
    const gpu::TileRows rows = gpu::find_tile_rows(Thread{item}, gemm, tile % row_tiles, height);
    if (!rows.empty()) body(narrow_to(gemm, rows), rows.first, tile / row_tiles * width);
  }
}

}  // namespace fp8mm::intel

// Cuts a single, batched or grouped problem into tiles of rows that share one b, and k into slices. Plain
// C++, for any GPU's compiler.
#pragma once

#include <algorithm>

#include "backends/gpu/addressing.hpp"

namespace fp8mm::gpu {

struct TileRows {
  int64_t first, end;      // `end` may lie past the tile. Those rows belong to later tiles.
  int a_matrix, b_matrix;  // Indices into the batches of a and d, and of b and the bias.
  bool past_groups;

  constexpr bool empty() const { return first >= end; }
};

// The number of tiles along m. Only the device knows the groups' sizes, so with groups it is an upper bound:
// each group, and the rows past the last, may end in a partial tile.
constexpr int64_t count_row_tiles(const Gemm& gemm, int height) {
  if (!gemm.grouped()) return gemm.batch * divide_up(gemm.m, height);
  const int64_t bound = gemm.m / height + gemm.batch + 1;
  return bound < gemm.m ? bound : gemm.m;
}

// Finds the rows and the matrices of tile `index`. A whole warp must call it, because each lane looks at one
// of the consecutive groups. `Thread` has the vendor's warp primitives: see warp.cuh.
template <class Thread, class Index>
FP8MM_DEVICE TileRows find_tile_rows(const Thread& thread, const Gemm& gemm, Index index, int height) {
  const uint32_t m = gemm.m;
  if (!gemm.grouped()) {
    const uint32_t tiles = (m - 1) / height + 1, first = static_cast<uint32_t>(index % tiles) * height;
    const int matrix = index / tiles;
    return {first, gemm.routing.masked ? load_count(gemm.routing.sizes, matrix, m) : gemm.m, matrix, matrix,
            false};
  }
  uint32_t row = 0, left = index;
  for (uint32_t first = 0; first < gemm.batch && row < m; first += Thread::kLanes) {
    const uint32_t group = first + thread.lane();
    const int64_t size = group < gemm.batch ? load_count(gemm.routing.sizes, group, m) : 0;
    const int64_t reach = row + thread.running_sum(size);
    const uint32_t start = reach - size < m ? reach - size : m, end = reach < m ? reach : m;
    const uint32_t tiles = (end - start + height - 1) / height, so_far = thread.running_sum(tiles);
    if (const auto beyond = thread.ballot(left < so_far)) {
      const int owner = thread.lowest_lane(beyond);
      return {thread.broadcast(start + (left - (so_far - tiles)) * height, owner),
              thread.broadcast(end, owner), 0, static_cast<int>(first + owner), false};
    }
    row = thread.broadcast(end, Thread::kLanes - 1);
    left -= thread.broadcast(so_far, Thread::kLanes - 1);
  }
  return {row + int64_t{left} * height, gemm.routing.rest_is_unused ? 0 : gemm.m, 0, 0, true};
}

// The row of a and of its scales that a row of the product takes.
FP8MM_DEVICE inline uint32_t a_row_of(const Gemm& gemm, uint32_t row) {
  return gemm.routing.a_rows.type ? *element<int32_t>(gemm.routing.a_rows, 0, row) : row;
}

// The row of b, of its scales and of the bias that a column of sums takes. Under a gate, even columns are
// gates and odd ones their ups, so that one thread has both.
constexpr uint32_t b_row_of(const Gemm& gemm, uint32_t col) {
  return is_gated(gemm.epilogue.activation) ? col / 2 + col % 2 * static_cast<uint32_t>(gemm.n / 2) : col;
}

// If they do, both scales apply to the sum of each slice. Otherwise they apply to the finished sums.
constexpr bool scales_vary_along_k(const Gemm& gemm) {
  return gemm.a_scale.block_cols != FP8MM_WHOLE || gemm.b_scale.block_cols != FP8MM_WHOLE;
}

// A slice stops where a block of either scale does, so that one pair of scales covers each of its sums.
constexpr uint32_t slice_end(const Gemm& gemm, uint32_t start, int longest) {
  uint32_t length = std::min(longest, static_cast<int>(gemm.k - start));
  for (const uint32_t block : {gemm.a_scale.block_cols, gemm.b_scale.block_cols}) {
    if (block != FP8MM_WHOLE) length = std::min(length, block - start % block);
  }
  return start + length;
}

}  // namespace fp8mm::gpu

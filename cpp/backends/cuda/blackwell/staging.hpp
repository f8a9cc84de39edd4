// CUTLASS's mainloops read whole tiles of one matrix a, and scales of one type in a layout of their own. A
// kernel before them stages what a problem has in another form:
//
//   routes    For batches, groups and gathers: the rows and the matrix of b of each tile of rows.
//   a         For the same: those rows, with each tile's at a multiple of the tile's height.
//   scales    Those that vary along k. For Scaling::kBlocks, float32 [matrix][step][row or tile], where a
//             step is 128 columns. For Scaling::kMx, a word of four e8m0 codes for each row and step, as
//             [matrix][tile][step][mx_row_of_word()].
#pragma once

#include "backends/cuda/blackwell/tile.hpp"
#include "backends/gpu/runtime.hpp"
#include "backends/gpu/tiling.hpp"

namespace fp8mm::cuda::blackwell {

constexpr int mx_row_of_word(int word) { return word / 4 + word % 4 * 32; }

constexpr bool is_routed(const Gemm& gemm) {
  return gemm.batch > 1 || gemm.routing.sizes.type || gemm.routing.a_rows.type;
}

// A problem, and where its staged arrays lie in its scratch. The counts are of what the mainloop sees.
struct Staged {
  Staged(const Gemm& gemm, const Tile& tile);

  Gemm gemm;
  Tile tile;
  int64_t row_tiles, col_tiles, steps;
  int64_t rows;  // The rows of `a`.
  Matrix a;      // The problem's own a or, if the problem is routed, its staged copy.
  TileRows* routes = nullptr;
  uint32_t *a_scales = nullptr, *b_scales = nullptr;
  int64_t a_scale_words = 0, b_scale_words = 0;
  size_t scratch_bytes = 0;  // Nothing is staged if this is 0.
};

Status stage(const Staged& staged, const Device& device, void* stream);
Status load_staging();

}  // namespace fp8mm::cuda::blackwell

#include "backends/cpu/slices.hpp"

#include <numeric>

#include "backends/cpu/scales.hpp"

namespace fp8mm::cpu {

int run_within_tiles(const Gemm& gemm, const GemmKernel& kernel) {
  if (!kernel.multiply_runs || !scales_change_along_k(gemm)) return 0;
  int run = kernel.tile_k;
  for (const int block : {gemm.a_scale.block_cols, gemm.b_scale.block_cols}) {
    if (block != FP8MM_WHOLE) run = std::gcd(run, block);
  }
  return run % kStep == 0 ? run : 0;
}

Stretch cut_stretch(const Gemm& gemm, int64_t first, const GemmKernel& kernel, int packed_k, Slice* slices) {
  const int tile_k = kernel.tile_k;
  const bool ends_at_blocks = scales_change_along_k(gemm) && !run_within_tiles(gemm, kernel);
  size_t count = 0;
  int64_t end = first;
  for (int offset = 0; end < gemm.k;) {
    Range k = within_block(part_of(all_of(gemm.k), end, tile_k), tile_k);
    if (ends_at_blocks) k = within_block(within_block(k, gemm.a_scale.block_cols), gemm.b_scale.block_cols);
    if (offset + padded(k) > packed_k) break;
    slices[count++] = {k, offset, false, tile_k};
    offset += padded(k);
    end = k.end();
  }
  const int last_tile = static_cast<int>(end - first - 1) / tile_k * tile_k;
  for (Slice& slice : std::span(slices, count)) {
    if (slice.k.first - first >= last_tile) slice.next_rows = true, slice.ahead = -last_tile;
  }
  return {slices, count};
}

int slice_depth(const Gemm& gemm, const GemmKernel& kernel) {
  if (run_within_tiles(gemm, kernel)) return kernel.tile_k;
  return std::min({kernel.tile_k, gemm.a_scale.block_cols, gemm.b_scale.block_cols});
}

}  // namespace fp8mm::cpu

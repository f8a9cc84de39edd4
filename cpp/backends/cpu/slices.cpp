#include "backends/cpu/slices.hpp"

namespace fp8mm::cpu {

Stretch cut_stretch(const Gemm& gemm, int64_t first, int tile_k, int packed_k, Slice* slices) {
  size_t count = 0;
  int64_t end = first;
  for (int offset = 0; end < gemm.k;) {
    Range k = part_of(all_of(gemm.k), end, tile_k);
    for (const int block : {tile_k, gemm.a_scale.block_cols, gemm.b_scale.block_cols})
      k = within_block(k, block);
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

int slice_depth(const Gemm& gemm, int tile_k) {
  return std::min({tile_k, gemm.a_scale.block_cols, gemm.b_scale.block_cols});
}

}  // namespace fp8mm::cpu

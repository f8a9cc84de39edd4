// The layout of a 2:4 matrix. Metadata only ever chooses a place within its own four, so a corrupt nibble
// can't cause an access out of bounds.
#pragma once

#include "backends/cuda/elements.cuh"

namespace fp8mm::cuda {

inline constexpr int kMetaByteCols = kMetaCols / kMetaBytes;

// The byte with a column's nibble.
__device__ inline uint8_t* meta_byte(const Matrix& meta, int64_t row, uint32_t col) {
  return element<uint8_t>(meta, row, col % kMetaCols / kMetaByteCols) + col / kMetaCols * meta.batch_stride;
}

// The codes of four columns, the first in the low byte, from the two kept. `nibble` may have higher bits.
__device__ inline uint32_t expand_four(uint32_t first, uint32_t second, uint32_t nibble) {
  return first << (nibble & 3) * 8 | second << (nibble >> 2 & 3) * 8;
}

__device__ inline uint8_t load_sparse_code(const Matrix& values, const Matrix& meta, int64_t row,
                                           uint32_t col) {
  const uint32_t four = col / 4;
  const uint8_t* kept = element<uint8_t>(values, row, 2 * four);
  return expand_four(kept[0], kept[values.col_stride], *meta_byte(meta, row, col) >> four % 2 * 4) >>
         col % 4 * 8;
}

}  // namespace fp8mm::cuda

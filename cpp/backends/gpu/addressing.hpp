// Where the elements of dense, batched and 2:4 matrices lie. Plain C++, for any GPU's compiler.
#pragma once

#include "core/numerics.hpp"
#include "core/passes.hpp"

#if defined(__CUDACC__) || defined(__HIP__)
#define FP8MM_DEVICE __attribute__((device))
#else
#define FP8MM_DEVICE
#endif

namespace fp8mm::gpu {

template <class T>
FP8MM_HOST_DEVICE T* element(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + col * matrix.col_stride;
}

FP8MM_HOST_DEVICE inline Matrix matrix_at(Matrix batch, int64_t index) {
  batch.data = static_cast<char*>(batch.data) + index * batch.batch_stride * bytes_of(batch.type);
  return batch;
}

inline constexpr int kVectorBytes = 16;  // The most that one thread moves with one instruction.

// Whether each row of each matrix is contiguous, and starts at a multiple of `alignment` bytes.
inline bool has_aligned_rows(const Matrix& matrix, int alignment = kVectorBytes) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(matrix.data) |
                         (matrix.row_stride | matrix.batch_stride) * bytes_of(matrix.type);
  return matrix.col_stride == 1 && bits % alignment == 0;
}

// Loading a float and converting it are separate steps, so that several loads can be in flight whatever the
// type.
FP8MM_HOST_DEVICE inline uint32_t load_bits(const void* data, fp8mm_type type, int64_t index) {
  return type == FP8MM_FLOAT32 ? static_cast<const uint32_t*>(data)[index]
                               : static_cast<const uint16_t*>(data)[index];
}

// Loads the bits of a scale, which may also be e8m0. An absent scale gives those of 1.0f.
FP8MM_HOST_DEVICE inline uint32_t load_scale_bits(const Matrix& values, int64_t index) {
  if (values.type == FP8MM_E8M0) return static_cast<const uint8_t*>(values.data)[index];
  return values.type ? load_bits(values.data, values.type, index) : to_bits(1.0f);
}

// 2:4 metadata only ever chooses a place within its own group of four columns, so a corrupt nibble can't
// cause an access out of bounds.

inline constexpr int kMetaByteCols = kMetaCols / kMetaBytes;

// The byte with a column's nibble.
FP8MM_HOST_DEVICE inline uint8_t* meta_byte(const Matrix& meta, int64_t row, uint32_t col) {
  return element<uint8_t>(meta, row, col % kMetaCols / kMetaByteCols) + col / kMetaCols * meta.batch_stride;
}

// The codes of four columns, the first in the low byte, from the two kept. `nibble` may have higher bits.
FP8MM_HOST_DEVICE inline uint32_t expand_four(uint32_t first, uint32_t second, uint32_t nibble) {
  return first << (nibble & 3) * 8 | second << (nibble >> 2 & 3) * 8;
}

FP8MM_HOST_DEVICE inline uint8_t load_sparse_code(const Matrix& values, const Matrix& meta, int64_t row,
                                                  uint32_t col) {
  const uint32_t four = col / 4;
  const uint8_t* kept = element<uint8_t>(values, row, 2 * four);
  return expand_four(kept[0], kept[values.col_stride], *meta_byte(meta, row, col) >> four % 2 * 4) >>
         col % 4 * 8;
}

}  // namespace fp8mm::gpu

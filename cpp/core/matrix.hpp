// The arrays of a call after validation. Plain data, so kernels can take them by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/types.hpp"

namespace fp8mm {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

// The blocks of scales along a dimension. A whole dimension is one block even if it is empty.
constexpr int64_t count_blocks(int64_t size, int32_t block) {
  return block == FP8MM_WHOLE ? 1 : block == 1 ? size : divide_up(size, block);
}

// Strides are in elements. Those of a dimension of size 1 mean nothing, so the core sets them: a single
// column has col_stride 1, a single row has row_stride 0, and a single matrix has batch_stride 0.
// An absent array has type 0. Only the CPU sees float64, or an address that is no multiple of the element's
// size.
struct Matrix {
  void* data;
  fp8mm_type type;
  int64_t row_stride;
  int64_t col_stride;
  int64_t batch_stride = 0;
};

// Element (row, col) has the scale values(row / block_rows, col / block_cols). The core gives a block that
// spans all columns block_cols FP8MM_WHOLE, and one that spans all rows block_rows 1 and row_stride 0, so an
// input's tensor scale is a row scale that repeats. An absent scale is 1, and counts as a row scale.
struct Scale {
  Matrix values = {};
  int32_t block_rows = 1;
  int32_t block_cols = FP8MM_WHOLE;

  constexpr bool by_row() const { return block_rows == 1 && block_cols == FP8MM_WHOLE; }
};

inline constexpr int kMetaCols = FP8MM_SPARSE_PADDING;  // The columns that one matrix of 2:4 metadata covers.
inline constexpr int kMetaBytes = kMetaCols / 8;        // The bytes in each row of such a matrix.

// An element of an int32 or int64 matrix.
FP8MM_HOST_DEVICE inline int64_t load_integer(const Matrix& matrix, int64_t row, int64_t col) {
  const auto load = [&](auto type) -> int64_t {
    const int64_t index = row * matrix.row_stride + col * matrix.col_stride;
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__SYCL_DEVICE_ONLY__)
    return static_cast<const decltype(type)*>(matrix.data)[index];
#else
    __builtin_memcpy(&type, static_cast<const char*>(matrix.data) + index * int64_t{sizeof type},
                     sizeof type);
    return type;
#endif
  };
  return matrix.type == FP8MM_INT64 ? load(int64_t{}) : load(int32_t{});
}

// Element `index` of a vector of counts, brought into [0, most].
FP8MM_HOST_DEVICE inline int32_t load_count(const Matrix& counts, int64_t index, int64_t most) {
  const int64_t count = load_integer(counts, 0, index);
  return static_cast<int32_t>(count < 0 ? 0 : count < most ? count : most);
}

}  // namespace fp8mm

// A call after validation: what the core hands to a back end. Plain data, so kernels can take it by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "fp8mm.h"

namespace fp8mm {

// Strides are in elements. Those of a dimension of size 1 mean nothing, so the core sets them: a single
// column has col_stride 1, a single row has row_stride 0, and a single matrix has batch_stride 0.
struct Matrix {
  void* data;
  fp8mm_type type;
  int64_t row_stride;
  int64_t col_stride;
  int64_t batch_stride = 0;
};

// Element (row, col) has the scale values(row / block_rows, col / block_cols). The core gives a block that
// spans all columns block_cols FP8MM_WHOLE, and one that spans all rows block_rows 1 and row_stride 0, so an
// input's tensor scale is a row scale that repeats.
struct Scale {
  Matrix values;
  int32_t block_rows;
  int32_t block_cols;

  constexpr bool by_row() const { return block_rows == 1 && block_cols == FP8MM_WHOLE; }
};

inline constexpr int kMetaCols = FP8MM_SPARSE_PADDING;  // The columns that one matrix of 2:4 metadata covers.
inline constexpr int kMetaBytes = kMetaCols / 8;        // In each of its rows.

// Back ends see m > 0 and n > 0. k may be 0. An absent array has type 0, and a present one may have a null
// pointer while a kernel is only being chosen.
struct Gemm {
  int64_t m, n, k;
  int64_t batch;  // At least 1. With group_sizes, the groups.
  Matrix a, b, d;
  Scale a_scale;  // May be absent beside a float a.
  Scale b_scale;
  Matrix bias;         // [1, n].
  Matrix group_sizes;  // [1, batch].
  Matrix a_meta, b_meta;
  bool fast_accum;
  bool batch_invariant;
  bool constant_weights;
  bool selective;
  int max_sms;    // 0 is all.
  void* scratch;  // Aligned to kScratchAlignment, and as large as the kernel's estimate asked.

  constexpr bool grouped() const { return group_sizes.type != 0; }
  constexpr bool sparse() const { return a_meta.type != 0 || b_meta.type != 0; }
  constexpr bool row_scaled() const { return a_scale.by_row() && b_scale.by_row(); }
};

inline constexpr size_t kScratchAlignment = 256;

// rows or cols may be 0 when there are still scales to write.
struct Quantize {
  int64_t rows, cols;
  Matrix x, q;
  // Unless fixed_scale, it is a float32 output, and a block that spans all rows has block_rows FP8MM_WHOLE.
  Scale scale;
  bool fixed_scale;
  bool power_of_two;
  fp8mm_activation activation;
  float amax_limit;  // Infinity if there is none.
  Matrix meta;  // If present this is sparsifying: q holds the values, and scales are by row and not fixed.
};

// Back ends see rows > 0 and cols > 0.
struct Dequantize {
  int64_t rows, cols;
  Matrix q, x;
  Scale scale;
  Matrix meta;  // May be absent.
};

}  // namespace fp8mm

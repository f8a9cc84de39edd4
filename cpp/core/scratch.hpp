// Lays a plan's temporary arrays out in the caller's scratch, one after the other. Their pointers are
// symbols.
#pragma once

#include <algorithm>
#include <utility>

#include "core/errors.hpp"
#include "core/symbols.hpp"

namespace fp8mm {

class Scratch {
 public:
  size_t bytes() const { return bytes_; }

  // Room for `count` times `size` bytes, aligned to kScratchAlignment.
  void* take(int64_t size, int64_t count = 1) {
    constexpr double kMostBytes = 0x1p48;  // More than any device has, and far from overflowing a symbol.
    const size_t start = round_up(bytes_, kScratchAlignment);
    if (static_cast<double>(size) * count + start > kMostBytes) {
      fail_unsupported("the call needs over 2^48 bytes of scratch; split it along its rows");
    }
    bytes_ = start + size * count;
    return symbol(kScratchSymbol, start);
  }

  // A matrix with contiguous rows. They start on cache lines, or every 16 bytes if they are shorter than a
  // line.
  Matrix matrix(fp8mm_type type, int64_t rows, int64_t cols, int64_t batch = 1) {
    const int64_t bytes = cols * bytes_of(type);
    const int64_t stride = bytes < packed_stride(1) ? round_up(bytes, kAlignment) : packed_stride(bytes);
    void* const data = take(stride, rows * batch);
    const int64_t row_stride = stride / bytes_of(type);
    return {data, type, rows == 1 ? 0 : row_stride, 1, batch == 1 ? 0 : rows * row_stride};
  }

  // float32 scales in blocks of one row. A row with several scales is aligned to 16 bytes, so that one load
  // brings four.
  Scale scale(int64_t rows, int64_t cols, int32_t block_cols, int64_t batch = 1) {
    const int64_t across = block_cols == FP8MM_WHOLE ? 1 : divide_up(cols, block_cols);
    const int64_t stride = across == 1 ? 1 : round_up(across, kAlignment / sizeof(float));
    void* const data = take(stride * sizeof(float), rows * batch);
    return {{data, FP8MM_FLOAT32, rows == 1 ? 0 : stride, 1, batch == 1 ? 0 : rows * stride}, 1, block_cols};
  }

  // The kept values and the metadata of a 2:4 matrix.
  std::pair<Matrix, Matrix> sparse(fp8mm_type format, int64_t rows, int64_t cols) {
    const int64_t sheets = divide_up(cols, kMetaCols), sheet = fp8mm_sparse_meta(nullptr, rows).batch_stride;
    const Matrix values = matrix(format, rows, sheets * kMetaCols / 2);
    return {values, {take(sheet, sheets), FP8MM_UINT8, kMetaBytes, 1, sheets == 1 ? 0 : sheet}};
  }

  Matrix integers(int64_t count) { return {take(sizeof(int32_t), count), FP8MM_INT32, 0, 1}; }

 private:
  static constexpr int64_t kAlignment = kAlignmentBits + 1;

  size_t bytes_ = 0;
};

// The scratch that a caller must give for a plan to have `bytes`. It leaves room to align any pointer, so
// that the scratch's address never changes the choice of kernel.
constexpr size_t with_alignment(size_t bytes) { return bytes ? bytes + kScratchAlignment - 1 : 0; }

}  // namespace fp8mm

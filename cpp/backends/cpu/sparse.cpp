#include "backends/cpu/sparse.hpp"

#include <cstring>

namespace fp8mm::cpu {
namespace {

constexpr int kColsPerByte = kMetaCols / kMetaBytes;

// Calls visit(byte in the metadata, its offset from the range's first, count) for all the range's bytes.
template <class Visit>
void visit_meta(const Matrix& meta, int64_t row, Range cols, Visit visit) {
  uint8_t* bytes = static_cast<uint8_t*>(meta.data) + row * meta.row_stride;
  for (int i = 0; i * kMetaCols < cols.count; ++i) {
    uint8_t* sheet = bytes + (cols.first / kMetaCols + i) * meta.batch_stride;
    if (meta.col_stride == 1) {
      visit(sheet, i * kMetaBytes, kMetaBytes);
    } else {
      for (int j = 0; j < kMetaBytes; ++j) visit(sheet + j * meta.col_stride, i * kMetaBytes + j, 1);
    }
  }
}

}  // namespace

void expand_row(const RowKernels& kernels, const Matrix& values, const Matrix& meta, int64_t row, Range cols,
                uint8_t* codes) {
  alignas(kCacheLine) uint8_t nibbles[kPiece / kColsPerByte], buffer[kPiece / 2 + kCacheLine];
  visit_meta(meta, row, cols, [&](const uint8_t* bytes, int offset, int count) {
    std::memcpy(nibbles + offset, bytes, count);
  });
  const Codes kept = stage_codes(values, {row, 1}, 1, kept_of(cols), buffer);
  kernels.expand(kept.data, nibbles, padded_sparse(cols), codes);
  std::fill(codes + cols.count, codes + padded_sparse(cols), 0);
}

Codes stage_sparse(const RowKernels& kernels, const Matrix& values, const Matrix& meta, Range rows,
                   int row_step, Range cols, uint8_t* buffer) {
  const int64_t pitch = padded_sparse(cols) + kCacheLine;
  for (int row = 0; row < rows.count; ++row) {
    expand_row(kernels, values, meta, rows.first + row, cols, buffer + row * pitch);
  }
  std::fill(buffer + rows.count * pitch, buffer + round_up(rows.count, row_step) * pitch, 0);
  return {buffer, pitch, values.type, reinterpret_cast<uintptr_t>(buffer)};
}

void write_meta(const uint8_t* bytes, const Matrix& meta, int64_t row, Range cols) {
  visit_meta(meta, row, cols,
             [&](uint8_t* target, int offset, int count) { std::memcpy(target, bytes + offset, count); });
}

void pad_meta(const Matrix& meta, int64_t rows, int64_t cols) {
  for (int64_t col = 0; col < cols; col += kMetaCols) {
    for (int64_t row = rows; row < round_up(rows, FP8MM_SPARSE_PADDING); ++row) {
      visit_meta(meta, row, {col, kMetaCols}, [](uint8_t* target, int, int count) {
        std::memset(target, kPaddingNibble | kPaddingNibble << 4, count);
      });
    }
  }
}

}  // namespace fp8mm::cpu

#include "backends/cpu/epilogue.hpp"

#include <algorithm>

#include "backends/cpu/scales.hpp"
#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

// A cache line from each of this many columns stays in L1 until all its rows have been read.
constexpr int kWidth = 256;

void read_rows(const float* sums, int64_t sums_stride, int cols, float (&rows)[kSumsSquare][kWidth]) {
  using Floats = Vectors<kSumsSquare>::Floats;
  for (int col = 0; col < cols; col += kSumsSquare) {
    Floats square[kSumsSquare];
    FP8MM_UNROLL
    for (int i = 0; i < kSumsSquare; ++i) square[i] = load<Floats>(sums + (col + i) * sums_stride);
    transpose(square);
    FP8MM_UNROLL
    for (int i = 0; i < kSumsSquare; ++i) store(rows[i] + col, square[i]);
  }
}

}  // namespace

void write_output(const Gemm& gemm, const RowKernels& kernels, Range rows, Range cols, Sums sums) {
  alignas(kCacheLine) float b_scales[kWidth], biases[kWidth] = {}, values[kSumsSquare][kWidth] = {};
  const bool scaled = scales_change_along_k(gemm), transposed = sums.row_stride == 1;
  if (scaled || !gemm.b_scale.values.type) std::ranges::fill(b_scales, 1.0f);
  for (int col = 0; col < cols.count; col += kWidth) {
    const Range piece = part_of(cols, col, kWidth);
    if (!scaled && gemm.b_scale.values.type) read_scales(kernels, gemm.b_scale, piece, 0, b_scales);
    if (gemm.epilogue.bias.type) read_floats(kernels, row_of(gemm.epilogue.bias, 0), piece, biases);
    for (int row = 0; row < rows.count; ++row) {
      float* const first = sums.data + row * sums.row_stride + col * sums.col_stride;
      if (transposed && row % kSumsSquare == 0) read_rows(first, sums.col_stride, piece.count, values);
      float* const line = transposed ? values[row % kSumsSquare] : first;
      const float a_scale =
          scaled || !gemm.a_scale.values.type ? 1 : scale_at(kernels, gemm.a_scale, rows.first + row, 0);
      kernels.scale_sums(line, padded(piece), a_scale, b_scales, biases);
      write_floats(kernels, line, row_of(gemm.d, rows.first + row), piece);
    }
  }
}

void write_zeros(const Gemm& gemm, const RowKernels& kernels, Range rows) {
  static constexpr float kZeros[kPiece] = {};
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    for (int64_t col = 0; col < gemm.n; col += kPiece) {
      write_floats(kernels, kZeros, row_of(gemm.d, row), part_of(all_of(gemm.n), col, kPiece));
    }
  }
}

}  // namespace fp8mm::cpu

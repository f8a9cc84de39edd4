#include "backends/cpu/epilogue.hpp"

#include <algorithm>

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

void write_output(const Gemm& gemm, const RowKernels& kernels, Range rows, Range cols, const float* sums,
                  int64_t sums_stride) {
  alignas(kCacheLine) float b_scales[kWidth], biases[kWidth] = {}, values[kSumsSquare][kWidth] = {};
  for (int col = 0; col < cols.count; col += kWidth) {
    const Range piece{cols.first + col, std::min(kWidth, cols.count - col)};
    read_floats(kernels, col_of(gemm.b_scale.values, 0), piece, b_scales);
    if (gemm.bias.type) read_floats(kernels, row_of(gemm.bias, 0), piece, biases);
    for (int row = 0; row < rows.count; ++row) {
      if (row % kSumsSquare == 0) read_rows(sums + col * sums_stride + row, sums_stride, piece.count, values);
      float* line = values[row % kSumsSquare];
      const float a_scale = read_float(kernels, col_of(gemm.a_scale.values, 0), rows.first + row);
      kernels.scale_sums(line, padded(piece), a_scale, b_scales, biases);
      write_floats(kernels, line, row_of(gemm.d, rows.first + row), piece);
    }
  }
}

}  // namespace fp8mm::cpu

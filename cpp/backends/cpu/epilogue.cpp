#include "backends/cpu/epilogue.hpp"

#include <algorithm>
#include <optional>

#include "backends/cpu/scales.hpp"
#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

// A cache line from each of this many columns stays in L1 until all its rows have been read.
constexpr int kWidth = 256;

// The pieces of consecutive rows are too short and too far apart for the hardware to prefetch them.
constexpr int kRowsAhead = 4;

FP8MM_INLINE void prefetch_piece(const Matrix& matrix, int64_t row, Range cols) {
  if (!matrix.type || matrix.col_stride != 1) return;
  const uint8_t* const first = address(row_of(matrix, row), cols.first);
  for (int i = 0; i < cols.count * bytes_of(matrix.type); i += kCacheLine) __builtin_prefetch(first + i);
}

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

// Gives the scaled sums of up to kWidth rows of b, for one row of a after the other.
class ScaledSums {
 public:
  ScaledSums(const Gemm& gemm, const RowKernels& kernels, Range b_rows, Sums sums)
      : kernels_(kernels), b_rows_(b_rows), sums_(sums) {
    read_scales(kernels, scales_change_along_k(gemm) ? Scale{} : gemm.b_scale, b_rows, 0, b_scales_);
    if (gemm.epilogue.bias.type) {
      read_floats(kernels, row_of(gemm.epilogue.bias, 0), b_rows, biases_);
    } else {
      std::fill_n(biases_, padded(b_rows), 0.0f);
    }
  }

  float* row(int row, float a_scale) {
    float* line = sums_.data + row * sums_.row_stride;
    if (sums_.row_stride == 1) {
      if (row % kSumsSquare == 0) read_rows(line, sums_.col_stride, b_rows_.count, values_);
      line = values_[row % kSumsSquare];
      std::fill(line + b_rows_.count, line + padded(b_rows_), 0.0f);
    }
    kernels_.scale_sums(line, padded(b_rows_), a_scale, b_scales_, biases_);
    return line;
  }

 private:
  const RowKernels& kernels_;
  const Range b_rows_;
  const Sums sums_;
  alignas(kCacheLine) float b_scales_[kWidth], biases_[kWidth], values_[kSumsSquare][kWidth];
};

}  // namespace

void write_output(const Gemm& gemm, const RowKernels& kernels, Range rows, Range cols, const float* a_scales,
                  Sums sums) {
  for (int col = 0; col < cols.count; col += kWidth) {
    const Range piece = part_of(cols, col, kWidth);
    const auto from = [&](float* data) {
      return Sums{data + col * sums.col_stride, sums.row_stride, sums.col_stride};
    };
    ScaledSums values(gemm, kernels, piece, from(sums.data));
    std::optional<ScaledSums> ups;
    if (is_gated(gemm.epilogue.activation)) {
      ups.emplace(gemm, kernels, Range{gemm.d_cols() + piece.first, piece.count}, from(sums.ups));
    }
    for (int row = 0; row < rows.count; ++row) {
      if (row + kRowsAhead < rows.count) {
        prefetch_piece(gemm.d, rows.first + row + kRowsAhead, piece);
        prefetch_piece(gemm.epilogue.residual, rows.first + row + kRowsAhead, piece);
      }
      finish_piece(kernels, gemm.epilogue, values.row(row, a_scales[row]),
                   ups ? ups->row(row, a_scales[row]) : nullptr, gemm.d, rows.first + row, piece);
    }
  }
}

void finish_piece(const RowKernels& kernels, const Epilogue& epilogue, float* values, const float* ups,
                  const Matrix& d, int64_t row, Range cols) {
  if (epilogue.residual.type) {
    alignas(kCacheLine) float residuals[kPiece];
    read_floats(kernels, row_of(epilogue.residual, row), cols, residuals);
    kernels.finish(epilogue.activation, values, ups, residuals, padded(cols));
  } else if (epilogue.activation != FP8MM_NO_ACTIVATION) {
    kernels.finish(epilogue.activation, values, ups, nullptr, padded(cols));
  }
  write_floats(kernels, values, row_of(d, row), cols);
}

}  // namespace fp8mm::cpu

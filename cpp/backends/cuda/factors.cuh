// The epilogue's arguments for one tile, as float32 in shared memory, so that their types and strides cost
// nothing for each element. The Ampere, Ada and Blackwell kernels share it.
#pragma once

#include "backends/gpu/bands.cuh"
#include "backends/gpu/elements.cuh"

namespace fp8mm::cuda {

template <int Rows, int Cols>
struct alignas(16) Factors {
  float a_scale[Rows], b_scale[Cols], bias[Cols];

  // An absent scale is 1. Rows past the last group get zeros. A barrier must follow.
  template <int Threads>
  __device__ void load(const Gemm& gemm, const Band& band, int64_t first_n, int thread) {
    const auto scale = [](const Scale& scale, int matrix, int64_t row) {
      return scale.values.type ? load_float(matrix_at(scale.values, matrix), row, 0) : 1.0f;
    };
    for (int index = thread; index < Rows + Cols; index += Threads) {
      if (index < Rows) {
        const int64_t row = band.first_row + index;
        a_scale[index] =
            row < band.end_row && !band.past_groups ? scale(gemm.a_scale, band.a_matrix, row) : 0.0f;
      } else {
        const int64_t col = first_n + index - Rows;
        const bool wanted = col < gemm.n && !band.past_groups;
        const float factor = wanted ? scale(gemm.b_scale, band.b_matrix, col) : 0.0f;
        bias[index - Rows] = wanted && gemm.epilogue.bias.type
                                 ? load_float(matrix_at(gemm.epilogue.bias, band.b_matrix), 0, col)
                                 : 0.0f;
        b_scale[index - Rows] = factor;
      }
    }
  }

  __device__ float apply(float sum, int row, int col) const {
    return fmaf(sum * a_scale[row], b_scale[col], bias[col]);
  }
};

}  // namespace fp8mm::cuda

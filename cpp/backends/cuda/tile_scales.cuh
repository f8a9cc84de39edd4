// The scales and the bias of one tile, as float32 in shared memory, so that their types and strides cost
// nothing for each element. The Ampere, Ada and Blackwell kernels share it.
#pragma once

#include "backends/gpu/elements.cuh"
#include "backends/gpu/tiling.hpp"

namespace fp8mm::cuda {

template <int Rows, int Cols>
struct alignas(16) TileScales {
  float a_scale[Rows], b_scale[Cols], bias[Cols];

  // Scales that vary along k are in the sums already, so they load as 1. A barrier must follow.
  template <int Threads>
  __device__ void load(const Gemm& gemm, const TileRows& rows, int64_t first_n, int thread) {
    const auto scale_of = [&](const Scale& scale, int matrix, uint32_t row) {
      if (scales_vary_along_k(gemm)) return 1.0f;
      return load_scale(matrix_at(scale.values, matrix), scale.block_rows == 1 ? row : row / scale.block_rows,
                        0);
    };
    for (int index = thread; index < Rows + Cols; index += Threads) {
      if (index < Rows) {
        const int64_t row = rows.first + index;
        a_scale[index] = row < rows.end ? scale_of(gemm.a_scale, rows.a_matrix, a_row_of(gemm, row)) : 0.0f;
      } else {
        const int64_t col = first_n + index - Rows;
        const bool wanted = col < gemm.n;
        const float scale = wanted ? scale_of(gemm.b_scale, rows.b_matrix, b_row_of(gemm, col)) : 0.0f;
        bias[index - Rows] = wanted ? load_bias(gemm, rows.b_matrix, b_row_of(gemm, col)) : 0.0f;
        b_scale[index - Rows] = scale;
      }
    }
  }

  __device__ float apply(float sum, int row, int col) const {
    return scale_sum(sum, a_scale[row], b_scale[col], bias[col]);
  }
};

}  // namespace fp8mm::cuda

// Scales that vary along k. They travel with the stages, as float32: for each block of a stage, one for each
// of the tile's rows of a, and then of b.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm80/tile.hpp"
#include "backends/gpu/elements.cuh"
#include "backends/gpu/tiling.hpp"

namespace fp8mm::cuda::sm80 {

template <int Rows, int Cols, int Blocks, int Threads>
class ScaleCopier {
 public:
  using Stage = float[Blocks][Rows + Cols];

  // Rows past the matrix's edge get the scales of its last row.
  __device__ ScaleCopier(const Gemm& gemm, const TileRows& rows, uint32_t first_n) : gemm_(gemm) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int index = threadIdx.x + i * Threads;
      const uint32_t row = index < Rows ? a_row_of(gemm, min(rows.first + index, rows.end - 1))
                                        : b_row_of(gemm, min(int64_t{first_n} + index - Rows, gemm.n - 1));
      const Scale& scale = scale_of(index);
      starts_[i] = (index < Rows ? rows.a_matrix : rows.b_matrix) * scale.values.batch_stride +
                   row / scale.block_rows * scale.values.row_stride;
    }
  }

  // Starts copying a stage's scales. Those that aren't float32 have to be converted, so the thread waits for
  // them.
  __device__ void start(Stage& stage, uint32_t col) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int index = threadIdx.x + i * Threads;
      if (index >= Rows + Cols) break;
      const Scale& scale = scale_of(index);
#pragma unroll
      for (int block = 0; block < Blocks; ++block) {
        if (col + block * kScaleCols >= static_cast<uint32_t>(gemm_.k)) break;
        const int64_t at =
            starts_[i] +
            (scale.block_cols == FP8MM_WHOLE ? 0 : (col / kScaleCols + block) * scale.values.col_stride);
        if (scale.values.type == FP8MM_FLOAT32) {
          start_word_copy(&stage[block][index], static_cast<const float*>(scale.values.data) + at, true);
        } else {
          stage[block][index] = scale_to_float(load_scale_bits(scale.values, at), scale.values.type);
        }
      }
    }
  }

 private:
  static constexpr int kEach = (Rows + Cols + Threads - 1) / Threads;

  __device__ const Scale& scale_of(int index) const { return index < Rows ? gemm_.a_scale : gemm_.b_scale; }

  const Gemm& gemm_;
  int64_t starts_[kEach];
};

}  // namespace fp8mm::cuda::sm80

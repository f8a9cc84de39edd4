// A tile's scales and bias, fetched early so that the epilogue doesn't wait for memory.
#pragma once

#include "backends/cuda/selective/tile.cuh"

namespace fp8mm::cuda::selective {

struct Scales {
  float a_scale[kTileN], b_scale[kTileN], bias[kTileN];
};

// A thread's entries of Scales. Loading and storing are separate steps, so that other loads can come between.
class ScaleBits {
 public:
  __device__ ScaleBits(const Gemm& gemm, const Tile& tile) {
    const int64_t row = tile.first_row + threadIdx.x, n = tile.first_n + threadIdx.x;
    if (threadIdx.x < tile.rows)
      a_scale_ = load_scale_bits(gemm.a_scale.values, row * gemm.a_scale.values.row_stride);
    if (threadIdx.x < kTileN && n < gemm.n) {
      b_scale_ = load_scale_bits(gemm.b_scale.values, n * gemm.b_scale.values.row_stride);
      const Matrix& bias = gemm.epilogue.bias;
      if (bias.type) bias_ = load_bits(bias.data, bias.type, n * bias.col_stride);
    }
  }

  __device__ void store(const Gemm& gemm, Scales& scales) const {
    if (threadIdx.x >= kTileN) return;
    scales.a_scale[threadIdx.x] = scale_to_float(a_scale_, gemm.a_scale.values.type);
    scales.b_scale[threadIdx.x] = scale_to_float(b_scale_, gemm.b_scale.values.type);
    scales.bias[threadIdx.x] = to_float(bias_, gemm.epilogue.bias.type);
  }

 private:
  uint32_t a_scale_ = 0, b_scale_ = 0, bias_ = 0;
};

}  // namespace fp8mm::cuda::selective

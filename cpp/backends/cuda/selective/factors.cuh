// A tile's scales and bias, fetched early so that the epilogue doesn't wait for memory.
#pragma once

#include "backends/cuda/selective/tile.cuh"

namespace fp8mm::cuda::selective {

struct Factors {
  float a_scale[kTileN], b_scale[kTileN], bias[kTileN];
};

// A thread's entries of Factors. Loading is apart from storing, so that other loads can come between.
class FactorBits {
 public:
  __device__ FactorBits(const Gemm& gemm, const Tile& tile) {
    const auto load = [](const Matrix& from, int64_t index) {
      return from.type ? load_bits(from.data, from.type, index) : 0;
    };
    const int64_t row = tile.first_row + threadIdx.x, n = tile.first_n + threadIdx.x;
    if (threadIdx.x < tile.rows) a_scale_ = load(gemm.a_scale.values, row * gemm.a_scale.values.row_stride);
    if (threadIdx.x < kTileN && n < gemm.n) {
      b_scale_ = load(gemm.b_scale.values, n * gemm.b_scale.values.row_stride);
      bias_ = load(gemm.epilogue.bias, n * gemm.epilogue.bias.col_stride);
    }
  }

  __device__ void store(const Gemm& gemm, Factors& factors) const {
    if (threadIdx.x >= kTileN) return;
    const fp8mm_type a_type = gemm.a_scale.values.type;
    factors.a_scale[threadIdx.x] = a_type ? to_float(a_scale_, a_type) : 1.0f;
    factors.b_scale[threadIdx.x] = to_float(b_scale_, gemm.b_scale.values.type);
    factors.bias[threadIdx.x] = to_float(bias_, gemm.epilogue.bias.type);
  }

 private:
  uint32_t a_scale_ = 0, b_scale_ = 0, bias_ = 0;
};

}  // namespace fp8mm::cuda::selective

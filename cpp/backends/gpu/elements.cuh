// Reading and writing single elements of the three float types.
#pragma once

#include "backends/gpu/addressing.hpp"
#include "core/epilogue.hpp"
#include "vendor/device.cuh"

namespace fp8mm::gpu {

// Calls `body` with a value of the C++ type for `type`.
FP8MM_CALLS_EITHER_SIDE
template <class Body>
__host__ __device__ __forceinline__ auto with_float_type(fp8mm_type type, Body&& body) {
  if (type == FP8MM_BFLOAT16) return body(BFloat16());
  if (type == FP8MM_FLOAT16) return body(Half());
  return body(float());
}

__device__ inline float to_float(uint32_t bits, fp8mm_type type) {
  if (type == FP8MM_FLOAT16) return half_to_float(bits);
  return from_bits(type == FP8MM_BFLOAT16 ? bits << 16 : bits);
}

__device__ inline float load_float(const Matrix& matrix, int64_t row, int64_t col) {
  const int64_t index = row * matrix.row_stride + col * matrix.col_stride;
  return to_float(load_bits(matrix.data, matrix.type, index), matrix.type);
}

__device__ inline float scale_to_float(uint32_t bits, fp8mm_type type) {
  return type == FP8MM_E8M0 ? decode_e8m0(bits) : to_float(bits, type);
}

// The scale of a block.
__device__ inline float load_scale(const Matrix& values, int64_t block_row, int64_t block_col) {
  return scale_to_float(
      load_scale_bits(values, block_row * values.row_stride + block_col * values.col_stride), values.type);
}

// The scale of an element.
__device__ inline float load_scale(const Scale& scale, uint32_t row, uint32_t col) {
  return load_scale(scale.values, row / scale.block_rows, col / scale.block_cols);
}

__device__ inline float load_bias(const Gemm& gemm, int matrix, int64_t row) {
  return gemm.epilogue.bias.type ? load_float(matrix_at(gemm.epilogue.bias, matrix), 0, row) : 0.0f;
}

__device__ inline float load_residual(const Gemm& gemm, int matrix, int64_t row, int64_t col) {
  const Matrix& residual = gemm.epilogue.residual;
  return residual.type ? load_float(matrix_at(residual, matrix), row, col) : kNoResidual;
}

__device__ inline void store_float(const Matrix& matrix, int64_t row, int64_t col, float value) {
  with_float_type(matrix.type, [&]<class T>(T) { *element<T>(matrix, row, col) = from_float<T>(value); });
}

}  // namespace fp8mm::gpu

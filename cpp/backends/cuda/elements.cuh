// Reading and writing single elements of the three float types.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/numerics.hpp"
#include "core/problem.hpp"

namespace fp8mm::cuda {

// Calls `body` with a value of the C++ type for `type`.
#pragma nv_exec_check_disable
template <class Body>
__host__ __device__ __forceinline__ auto with_float_type(fp8mm_type type, Body&& body) {
  if (type == FP8MM_BFLOAT16) return body(__nv_bfloat16());
  if (type == FP8MM_FLOAT16) return body(__half());
  return body(float());
}

template <class T>
__device__ T* element(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + col * matrix.col_stride;
}

__device__ inline Matrix matrix_at(Matrix batch, int64_t index) {
  batch.data = static_cast<char*>(batch.data) + index * batch.batch_stride * bytes_of(batch.type);
  return batch;
}

// Loading and converting are apart, so that several loads can be in flight whatever the type.
__device__ inline uint32_t load_bits(const void* data, fp8mm_type type, int64_t index) {
  return type == FP8MM_FLOAT32 ? static_cast<const uint32_t*>(data)[index]
                               : static_cast<const uint16_t*>(data)[index];
}

__device__ inline float to_float(uint32_t bits, fp8mm_type type) {
  if (type == FP8MM_FLOAT16) return __half2float(__ushort_as_half(bits));
  return from_bits(type == FP8MM_BFLOAT16 ? bits << 16 : bits);
}

__device__ inline float load_float(const Matrix& matrix, int64_t row, int64_t col) {
  const int64_t index = row * matrix.row_stride + col * matrix.col_stride;
  return to_float(load_bits(matrix.data, matrix.type, index), matrix.type);
}

// The scale of an element.
__device__ inline float load_scale(const Scale& scale, uint32_t row, uint32_t col) {
  return load_float(scale.values, row / scale.block_rows, col / scale.block_cols);
}

template <class T>
__device__ T from_float(float value) {
  return static_cast<T>(value);
}

__device__ inline void store_float(const Matrix& matrix, int64_t row, int64_t col, float value) {
  with_float_type(matrix.type, [&]<class T>(T) { *element<T>(matrix, row, col) = from_float<T>(value); });
}

// Two 16-bit floats in one register, the first in its low half.
template <class T>
__device__ uint32_t pack(float low, float high) {
  const auto pair = [&] {
    if constexpr (std::is_same_v<T, __half>) {
      return __floats2half2_rn(low, high);
    } else {
      return __floats2bfloat162_rn(low, high);
    }
  }();
  return *reinterpret_cast<const uint32_t*>(&pair);
}

}  // namespace fp8mm::cuda

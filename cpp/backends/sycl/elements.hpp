// Reading and writing single elements of the three float types, whose type is a run-time argument.
#pragma once

#include <sycl/sycl.hpp>

#include "backends/gpu/addressing.hpp"
#include "core/numerics.hpp"

namespace fp8mm::intel {

using gpu::element;
using gpu::matrix_at;

inline float to_float(uint32_t bits, fp8mm_type type) {
  if (type == FP8MM_FLOAT16) return sycl::bit_cast<sycl::half>(static_cast<uint16_t>(bits));
  return from_bits(type == FP8MM_BFLOAT16 ? bits << 16 : bits);
}

// Rounds to nearest even. SYCL's own bfloat16 would link a library into every kernel at run time.
inline uint16_t to_16_bits(float value, fp8mm_type type) {
  if (type == FP8MM_FLOAT16) return sycl::bit_cast<uint16_t>(sycl::half(value));
  const uint32_t bits = to_bits(value);
  return (value != value ? kFloatNan : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float load_float(const Matrix& matrix, int64_t row, int64_t col) {
  const int64_t index = row * matrix.row_stride + col * matrix.col_stride;
  return to_float(gpu::load_bits(matrix.data, matrix.type, index), matrix.type);
}

// The scale of an element. An absent one is 1.
inline float load_scale(const Scale& scale, uint32_t row, uint32_t col) {
  const Matrix& values = scale.values;
  const uint32_t bits = gpu::load_scale_bits(
      values, row / scale.block_rows * values.row_stride + col / scale.block_cols * values.col_stride);
  return values.type == FP8MM_E8M0 ? decode_e8m0(bits) : to_float(bits, values.type);
}

inline void store_float(const Matrix& matrix, int64_t row, int64_t col, float value) {
  if (matrix.type == FP8MM_FLOAT32) {
    *element<float>(matrix, row, col) = value;
  } else {
    *element<uint16_t>(matrix, row, col) = to_16_bits(value, matrix.type);
  }
}

}  // namespace fp8mm::intel

// Between the caller's arrays and the micro-kernels. A piece that is contiguous and whole is used in place;
// any other goes through a buffer padded with zeros, so that no micro-kernel touches a byte outside an
// operand.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "backends/cpu/range.hpp"
#include "core/problem.hpp"

namespace fp8mm::cpu {

// Elements along one dimension.
struct Vector {
  void* data;
  fp8mm_type type;
  int64_t stride;
};

// The count that a row kernel is given for this range.
inline int padded(Range range) { return (range.count + kStep - 1) / kStep * kStep; }

inline uint8_t* address(const Vector& vector, int64_t index) {
  return static_cast<uint8_t*>(vector.data) + index * vector.stride * bytes_of(vector.type);
}

inline Vector row_of(const Matrix& matrix, int64_t row) {
  return {address({matrix.data, matrix.type, matrix.row_stride}, row), matrix.type, matrix.col_stride};
}

inline Vector col_of(const Matrix& matrix, int64_t col) {
  return {address({matrix.data, matrix.type, matrix.col_stride}, col), matrix.type, matrix.row_stride};
}

// Copies the range's elements as they are, and pads them with zeros.
void copy_padded(const Vector& source, Range range, uint8_t* target);

// `values` has room for padded(range) floats. read_floats also takes e8m0.
void read_floats(const RowKernels& kernels, const Vector& source, Range range, float* values);
void write_floats(const RowKernels& kernels, const float* values, const Vector& target, Range range);
void read_codes(const RowKernels& kernels, const Vector& source, Range range, float scale, float* values);
void write_codes(const RowKernels& kernels, const float* values, float scale, const Vector& target,
                 Range range, Upcoming upcoming);

float read_float(const RowKernels& kernels, const Vector& source, int64_t index);

// Returns the rows, padded to a multiple of row_step. `buffer` has room for each to take padded(cols) +
// kCacheLine bytes.
Codes stage_codes(const Matrix& matrix, Range rows, int row_step, Range cols, uint8_t* buffer);

}  // namespace fp8mm::cpu

// An array of any framework, as pointers and strides.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>

#include "core/matrix.hpp"

namespace fp8mm::bindings {

inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxDimension = INT32_MAX;

// uint8, which stands for FP8 where a format is given.
inline constexpr fp8mm_type kBytes = FP8MM_UINT8;

// Seen as a matrix, the last dimension is the columns and all the others are the rows.
struct Shape {
  int rank = 0;
  int64_t sizes[kMaxRank];

  int64_t cols() const { return sizes[rank - 1]; }
  int64_t rows() const { return product(rank - 1); }
  int64_t elements() const { return product(rank); }
  Shape with_cols(int64_t cols) const;
  bool operator==(const Shape& other) const;

 private:
  // The product saturates, as a broadcast array's shape isn't bounded by any memory.
  int64_t product(int dimensions) const;
};

struct Array {
  const char* name = "";
  char* data = nullptr;  // Also null for an array that is only planned, or being traced.
  fp8mm_type type = 0;   // 0 for a type that fp8mm doesn't have.
  char other_type[48];   // The type's name, if `type` is 0.
  Shape shape;
  int64_t strides[kMaxRank];  // In elements.
  fp8mm_device device{};
  bool read_only = false;
  bool managed = false;  // CUDA's managed memory, which every GPU can use.
};

// An array whose rows start `row_stride` elements apart. It has no memory yet.
Array row_major(const char* name, const Shape& shape, fp8mm_type type, int64_t row_stride);
void set_row_major_strides(Array& array, int64_t row_stride);

// The last dimension, as one row.
inline fp8mm_matrix as_vector(const Array& array) {
  return fp8mm_strided(array.data, array.type, 0, array.strides[array.shape.rank - 1]);
}

// Swaps the last two dimensions, if there are two.
void transpose(Array& array);

// Types are named as numpy, JAX and torch name them.
void set_type(Array& array, std::string_view name);
std::string_view type_name(fp8mm_type type);
std::string_view type_name(const Array& array);

std::string device_name(fp8mm_device device);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace fp8mm::bindings

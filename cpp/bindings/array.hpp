// An array of any framework, as pointers and strides.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>

#include "fp8mm.h"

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
  // Saturates, as a broadcast array's shape isn't bounded by any memory.
  int64_t product(int dimensions) const;
};

struct Array {
  const char* name = "";
  char* data = nullptr;    // Also null for an array that is only planned, or being traced.
  fp8mm_type type = 0;     // 0 for one that fp8mm doesn't have,
  std::string other_type;  // which this then names.
  Shape shape;
  int64_t strides[kMaxRank];  // In elements.
  fp8mm_device device{};
  bool read_only = false;
};

// Rows that start `row_stride` elements apart, with no memory yet.
Array row_major(const char* name, const Shape& shape, fp8mm_type type, int64_t row_stride);
void set_row_major_strides(Array& array, int64_t row_stride);

// Swaps the last two dimensions, if there are two.
void transpose(Array& array);

// Types are named as numpy, JAX and torch name them.
void set_type(Array& array, std::string_view name);
std::string_view type_name(fp8mm_type type);
std::string_view type_name(const Array& array);

inline bool is_fp8(fp8mm_type type) { return type >= FP8MM_E4M3 && type <= FP8MM_E5M2FNUZ; }
inline bool is_float(fp8mm_type type) { return type >= FP8MM_BFLOAT16 && type <= FP8MM_FLOAT32; }
inline int64_t size_of(fp8mm_type type) {
  return type == FP8MM_FLOAT32 || type == FP8MM_INT32 ? 4 : is_float(type) ? 2 : 1;
}

inline int64_t ceil_div(int64_t size, int64_t step) { return size / step + (size % step > 0); }

std::string device_name(fp8mm_device device);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace fp8mm::bindings

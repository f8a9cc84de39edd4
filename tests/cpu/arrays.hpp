// Arrays for the check program: any layout, between two unmapped pages, with slow and obvious conversions.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "core/backend.hpp"
#include "core/numerics.hpp"

namespace fp8mm::check {

inline constexpr fp8mm_type kFormats[] = {FP8MM_E4M3, FP8MM_E5M2, FP8MM_E4M3FNUZ, FP8MM_E5M2FNUZ};
inline constexpr fp8mm_type kFloatTypes[] = {FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32};

enum Layout { kRowMajor, kPadded, kColumnMajor, kReversed, kOneRow, kLayouts };

inline void require(bool condition, const std::string& what, int64_t row = 0, int64_t col = 0) {
  if (condition) return;
  std::printf("FAILED: %s at (%lld, %lld)\n", what.c_str(), static_cast<long long>(row),
              static_cast<long long>(col));
  std::exit(1);
}

inline bool same(float x, float y) { return to_bits(x) == to_bits(y) || (x != x && y != y); }

inline float rounded(float value, fp8mm_type type) {
  if (type == FP8MM_FLOAT32 || !is_finite(value) || value == 0) return value;
  const bool half = type == FP8MM_FLOAT16;
  const int last_place = std::max(std::ilogb(value), half ? -14 : -126) - (half ? 10 : 7);
  const double result = std::ldexp(std::nearbyint(std::ldexp(double{value}, -last_place)), last_place);
  return std::fabs(result) >= (half ? 0x1p16 : 0x1p128) ? std::copysign(INFINITY, value)
                                                        : static_cast<float>(result);
}

inline float half_value(uint16_t half) {
  const int exponent = half >> 10 & 31, mantissa = half & 1023;
  const float magnitude = exponent == 31  ? (mantissa ? NAN : INFINITY)
                          : exponent == 0 ? std::ldexp(static_cast<float>(mantissa), -24)
                                          : std::ldexp(1024.0f + mantissa, exponent - 25);
  return half & 0x8000 ? -magnitude : magnitude;
}

class Array {
 public:
  // Its last byte touches the page after it, or in the reversed layout its first byte the page before.
  Array(int64_t rows, int64_t cols, fp8mm_type type, int layout = kRowMajor) {
    const int64_t strides[kLayouts][2] = {{cols, 1}, {cols + 3, 1}, {1, rows}, {-2 * cols, -2}, {0, 1}};
    matrix = {nullptr, type, strides[layout][0], strides[layout][1]};
    const int64_t reach =
        rows * cols > 0 ? (rows - 1) * matrix.row_stride + (cols - 1) * matrix.col_stride : 0;
    const int64_t page = sysconf(_SC_PAGESIZE), bytes = (std::abs(reach) + 1) * bytes_of(type);
    mapped_ = (bytes + page - 1) / page * page + 2 * page;
    base_ = static_cast<uint8_t*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    require(base_ != MAP_FAILED && mprotect(base_ + page, mapped_ - 2 * page, PROT_READ | PROT_WRITE) == 0,
            "mmap");
    first_ = base_ + page, last_ = base_ + mapped_ - page;
    std::fill(first_, last_, kUntouched);
    matrix.data = layout == kReversed ? first_ + bytes - bytes_of(type) : last_ - bytes;
  }
  Array(const Array&) = delete;
  ~Array() { munmap(base_, mapped_); }

  uint8_t* at(int64_t row, int64_t col) const {
    return static_cast<uint8_t*>(matrix.data) +
           (row * matrix.row_stride + col * matrix.col_stride) * bytes_of(matrix.type);
  }

  void set_bits(int64_t row, int64_t col, uint32_t bits) {
    std::memcpy(at(row, col), &bits, bytes_of(matrix.type));
  }

  // For normal values that every float type holds exactly.
  void set(int64_t row, int64_t col, float value) {
    const uint32_t bits = to_bits(value),
                   half = (bits >> 16 & 0x8000) | ((bits - (112u << 23)) >> 13 & 0x7FFF);
    set_bits(row, col,
             matrix.type == FP8MM_FLOAT32    ? bits
             : matrix.type == FP8MM_BFLOAT16 ? bits >> 16
                                             : half);
  }

  float get(int64_t row, int64_t col) const {
    uint32_t bits = 0;
    std::memcpy(&bits, at(row, col), bytes_of(matrix.type));
    if (is_fp8(matrix.type)) return decode(static_cast<uint8_t>(bits), matrix.type);
    if (matrix.type == FP8MM_FLOAT16) return half_value(static_cast<uint16_t>(bits));
    return from_bits(matrix.type == FP8MM_BFLOAT16 ? bits << 16 : bits);
  }

  // Resets the elements, and says whether every byte between and around them is still as it was.
  bool only_elements_written(int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows * cols; ++i) set_bits(i / cols, i % cols, ~0u);
    return std::all_of(first_, last_, [](uint8_t byte) { return byte == kUntouched; });
  }

  Vector column() const { return {matrix.data, matrix.type, matrix.row_stride}; }

  Matrix matrix;

 private:
  static constexpr uint8_t kUntouched = 0xFF;  // NaN in nearly every type, so reading it shows too.
  uint8_t *base_, *first_, *last_;
  int64_t mapped_;
};

void check_gemm(const Kernel& kernel, Device device);
void check_rows(const Device& device);

}  // namespace fp8mm::check

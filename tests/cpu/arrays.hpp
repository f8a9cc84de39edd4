// Arrays for the check program: any layout, between two unmapped pages, with slow and obvious conversions.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "core/backend.hpp"
#include "core/epilogue.hpp"

namespace fp8mm::check {

inline constexpr fp8mm_type kFormats[] = {FP8MM_E4M3, FP8MM_E5M2, FP8MM_E4M3FNUZ, FP8MM_E5M2FNUZ};
inline constexpr fp8mm_type kFloats[] = {FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32, FP8MM_FLOAT64};
inline constexpr int kActivations = std::size(kActivationNames);

enum Layout { kRowMajor, kPadded, kColumnMajor, kReversed, kOneRow, kLayouts };

inline void require(bool condition, const std::string& what, int64_t row = 0, int64_t col = 0) {
  if (condition) return;
  std::printf("FAILED: %s at (%lld, %lld)\n", what.c_str(), static_cast<long long>(row),
              static_cast<long long>(col));
  std::exit(1);
}

inline bool same(float x, float y) { return to_bits(x) == to_bits(y) || (x != x && y != y); }

inline float rounded(float value, fp8mm_type type) {
  if (bytes_of(type) > 2 || !is_finite(value) || value == 0) return value;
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

struct Block {
  int32_t rows = 1, cols = FP8MM_WHOLE;

  int64_t down(int64_t size) const { return rows == FP8MM_WHOLE ? 1 : (size + rows - 1) / rows; }
  int64_t across(int64_t size) const { return cols == FP8MM_WHOLE ? 1 : (size + cols - 1) / cols; }
};

class Array {
 public:
  // Its last byte touches the page after it, or in the reversed layout its first byte the page before. In the
  // padded layout it ends a byte earlier, so that no element is aligned.
  Array(int64_t rows, int64_t cols, fp8mm_type type, int layout = kRowMajor, int64_t batch = 1)
      : rows(rows), cols(cols), batch(batch) {
    const int64_t strides[kLayouts][3] = {{cols, 1, rows * cols},
                                          {cols + 3, 1, rows * (cols + 4)},
                                          {1, rows, rows * cols},
                                          {-2 * cols, -2, -2 * rows * cols},
                                          {0, 1, 0}};
    matrix = {nullptr, type, strides[layout][0], strides[layout][1], batch == 1 ? 0 : strides[layout][2]};
    const int64_t reach = rows * cols * batch > 0 ? offset(rows - 1, cols - 1, batch - 1) : 0;
    const int64_t page = sysconf(_SC_PAGESIZE), bytes = (std::abs(reach) + 1) * bytes_of(type);
    mapped_ = (bytes + page) / page * page + 2 * page;
    base_ = static_cast<uint8_t*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    require(base_ != MAP_FAILED && mprotect(base_ + page, mapped_ - 2 * page, PROT_READ | PROT_WRITE) == 0,
            "mmap");
    first_ = base_ + page, last_ = base_ + mapped_ - page;
    std::fill(first_, last_, kUntouched);
    matrix.data = layout == kReversed ? first_ + bytes - bytes_of(type) : last_ - bytes - (layout == kPadded);
  }
  Array(const Array&) = delete;
  ~Array() { munmap(base_, mapped_); }

  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t index = 0; index < batch; ++index) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t col = 0; col < cols; ++col) visit(row, col, index);
      }
    }
  }

  uint8_t* at(int64_t row, int64_t col, int64_t index = 0) const {
    return static_cast<uint8_t*>(matrix.data) + offset(row, col, index) * bytes_of(matrix.type);
  }

  void set_bits(int64_t row, int64_t col, uint64_t bits, int64_t index = 0) {
    std::memcpy(at(row, col, index), &bits, bytes_of(matrix.type));
  }

  // For values that the type holds exactly. In float16 they must be zero or normal.
  void set(int64_t row, int64_t col, float value, int64_t index = 0) {
    const uint32_t bits = to_bits(value),
                   half = (bits >> 16 & 0x8000) | (value == 0 ? 0 : (bits - (112u << 23)) >> 13 & 0x7FFF);
    set_bits(row, col,
             matrix.type == FP8MM_FLOAT64    ? std::bit_cast<uint64_t>(double{value})
             : matrix.type == FP8MM_FLOAT32  ? bits
             : matrix.type == FP8MM_BFLOAT16 ? bits >> 16
             : matrix.type == FP8MM_E8M0     ? bits >> 23
                                             : half,
             index);
  }

  // Normal random floats. Those of float64 need rounding.
  void randomize(std::minstd_rand& random) {
    for_each([&](int64_t row, int64_t col, int64_t index) {
      const double value = std::normal_distribution<double>(0, 4)(random);
      matrix.type == FP8MM_FLOAT64 ? set_bits(row, col, std::bit_cast<uint64_t>(value), index)
                                   : set(row, col, std::fabs(value) < 0x1p-14 ? 0 : value, index);
    });
  }

  float get(int64_t row, int64_t col, int64_t index = 0) const {
    uint64_t bits = 0;
    std::memcpy(&bits, at(row, col, index), bytes_of(matrix.type));
    if (is_fp8(matrix.type)) return decode(static_cast<uint8_t>(bits), matrix.type);
    if (matrix.type == FP8MM_FLOAT64) return static_cast<float>(std::bit_cast<double>(bits));
    if (matrix.type == FP8MM_FLOAT16) return half_value(static_cast<uint16_t>(bits));
    if (matrix.type == FP8MM_E8M0) return bits == 255 ? NAN : std::ldexp(1.0f, static_cast<int>(bits) - 127);
    return from_bits(static_cast<uint32_t>(matrix.type == FP8MM_BFLOAT16 ? bits << 16 : bits));
  }

  bool is_untouched(int64_t row, int64_t col, int64_t index = 0) const {
    const uint8_t* bytes = at(row, col, index);
    return std::count(bytes, bytes + bytes_of(matrix.type), kUntouched) == bytes_of(matrix.type);
  }

  // Resets the elements, and says whether every byte between and around them is still as it was.
  bool only_elements_written() {
    for_each([&](int64_t row, int64_t col, int64_t index) { set_bits(row, col, ~uint64_t{0}, index); });
    return std::all_of(first_, last_, [](uint8_t byte) { return byte == kUntouched; });
  }

  Scale as_scale(Block block) const { return {matrix, block.rows, block.cols}; }

  const int64_t rows, cols, batch;
  Matrix matrix;

 private:
  int64_t offset(int64_t row, int64_t col, int64_t index) const {
    return row * matrix.row_stride + col * matrix.col_stride + index * matrix.batch_stride;
  }

  static constexpr uint8_t kUntouched = 0xFF;  // NaN in nearly every type, so reading it shows too.
  uint8_t *base_, *first_, *last_;
  int64_t mapped_;
};

// The two arrays of a 2:4 matrix of this dense shape.
struct SparseArrays {
  SparseArrays(int64_t rows, int64_t cols, fp8mm_type format, int layout)
      : values(rows, (cols + 127) / 128 * 64, format, layout),
        meta((rows + 127) / 128 * 128, 16, FP8MM_UINT8, layout, (cols + 127) / 128) {}

  Array values, meta;
};

void check_gemm(const Kernel& kernel, Device device);
void check_passes(const Device& device);
void check_rows(const Device& device);
void check_sparsify(const Device& device);

}  // namespace fp8mm::check

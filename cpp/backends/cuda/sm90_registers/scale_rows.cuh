// The scales of a few rows of an operand, which one thread reads together, with one choice of their type.
#pragma once

#include "backends/cuda/sm90_registers/plan.hpp"
#include "backends/gpu/elements.cuh"
#include "vendor/cache.cuh"

namespace fp8mm::cuda::sm90_registers {

template <int Count>
class ScaleRows {
 public:
  using Bits = uint32_t[Count];  // The scales' raw bits, not yet converted to float.

  // The rows are row_of(0) to row_of(Count - 1).
  template <class RowOf>
  __device__ ScaleRows(const Scale& scale, const ScaleBlocks& blocks, int matrix, RowOf&& row_of)
      : type_(scale.values.type), blocks_(blocks) {
    const char* first = static_cast<const char*>(scale.values.data) + matrix * blocks.matrix_bytes;
#pragma unroll
    for (int i = 0; i < Count; ++i) rows_[i] = first + divide(row_of(i), blocks.rows) * blocks.row_bytes;
  }

  __device__ void load(uint32_t col, Bits& bits) const {
    const int64_t offset = offset_of(col);
    const auto load_as = [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        bits[i] = type_ ? *reinterpret_cast<const T*>(rows_[i] + offset) : to_bits(1.0f);
    };
    type_ == FP8MM_FLOAT32 ? load_as(uint32_t{})
    : type_ == FP8MM_E8M0  ? load_as(uint8_t{})
                           : load_as(uint16_t{});
  }

  // Loads the float32 scales of all the steps of a stage at once. It needs ScaleBlocks::packed.
  template <int Steps>
  __device__ void load_packed(uint32_t col, Bits (&bits)[Steps]) const {
    struct alignas(Steps * sizeof(float)) Floats {
      uint32_t at[Steps];
    };
    const int64_t offset = offset_of(col);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Floats floats = *reinterpret_cast<const Floats*>(rows_[i] + offset);
#pragma unroll
      for (int step = 0; step < Steps; ++step) bits[step][i] = floats.at[step];
    }
  }

  // The same for e8m0 scales, which stay together as the bytes of one word.
  template <int Steps>
  __device__ void load_bytes(uint32_t col, Bits& bits) const {
    using Word = std::conditional_t<Steps == 4, uint32_t, uint16_t>;
#pragma unroll
    for (int i = 0; i < Count; ++i) bits[i] = *reinterpret_cast<const Word*>(rows_[i] + col / kStepK);
  }

  __device__ void prefetch(uint32_t col) const {
#pragma unroll
    for (const char* row : rows_) gpu::prefetch(row + offset_of(col));
  }

  __device__ static void convert(const Bits& bits, fp8mm_type type, float (&scales)[Count]) {
    const auto convert_from = [&](fp8mm_type known) {
#pragma unroll
      for (int i = 0; i < Count; ++i) scales[i] = scale_to_float(bits[i], known);
    };
    type == FP8MM_FLOAT32 ? convert_from(FP8MM_FLOAT32)
    : type == FP8MM_E8M0  ? convert_from(FP8MM_E8M0)
                          : convert_from(type);
  }

 private:
  __device__ static uint32_t divide(uint32_t number, Divisor by) {
    return __umulhi(2 * number, by.multiplier) >> by.shift;
  }

  __device__ int64_t offset_of(uint32_t col) const { return divide(col, blocks_.cols) * blocks_.col_bytes; }

  const fp8mm_type type_;
  const ScaleBlocks& blocks_;
  const char* rows_[Count];
};

}  // namespace fp8mm::cuda::sm90_registers

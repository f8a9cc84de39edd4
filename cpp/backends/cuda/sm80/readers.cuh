// A lane's share of reading an operand from the ring, one step at a time. Rows and columns count from the
// warp's first. The swizzle is linear under exclusive or, so one offset serves them all.
#pragma once

#include "backends/cuda/sm80/ring.cuh"

namespace fp8mm::cuda::sm80 {

template <int RowBytes>
class WeightReader {
 public:
  __device__ WeightReader(uint32_t first_row, uint32_t first_col)
      : offset_(pinned(chunk_offset<RowBytes, Form::kCodes>(first_row + lane_index() % kMmaRows,
                                                            first_col / kChunk + lane_index() / kMmaRows))) {}

  // Reads 16 rows.
  __device__ Weights read(const uint8_t* rows, int row, int col) const {
    Weights codes;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      load_matrices(codes.halves[i], rows + (offset_ ^ (col + 2 * i * kChunk)) + row * RowBytes);
    return codes;
  }

 private:
  const uint32_t offset_;
};

template <int Rows, int RowBytes, Form F>
class ActivationReader {
 public:
  __device__ ActivationReader(uint32_t first_row, uint32_t first_col)
      : offset_(pinned(own_offset(first_row, first_col / kChunk * kSpacing))) {}

  // Reads 8 rows.
  __device__ auto read(const uint8_t* rows, int row, int col) const {
    const auto quarter = [&](int i) {
      return rows + (offset_ ^ chunk_offset<RowBytes, F>(0, (col / kChunk + i) * kSpacing)) + row * RowBytes;
    };
    std::conditional_t<F == Form::kCodes, Activations, WideActivations> a;
    if constexpr (F == Form::kCodes) {
      load_matrices(a.quarters, quarter(0));
    } else if constexpr (F == Form::kFloats) {
#pragma unroll
      for (int i = 0; i < kQuarters; ++i) a.quarters[i] = *reinterpret_cast<const uint2*>(quarter(i));
    } else {
#pragma unroll
      for (int i = 0; i < kQuarters; i += 2) {
        uint32_t pairs[4];
        load_matrices(pairs, quarter(i));
        a.quarters[i] = {pairs[0], pairs[1]};
        a.quarters[i + 1] = {pairs[2], pairs[3]};
      }
    }
    return a;
  }

 private:
  static constexpr int kSpacing = F == Form::kFloats ? 2 : 1;  // The chunks in a quarter.

  __device__ static uint32_t own_offset(uint32_t row, uint32_t chunk) {
    const uint32_t lane = lane_index();
    if constexpr (F == Form::kFloats)
      return chunk_offset<RowBytes, F>(row + lane / 4, chunk + lane % 4 / 2) + lane % 2 * sizeof(uint2);
    if constexpr (F == Form::kWidened)
      return chunk_offset<RowBytes, F>(row + lane % kMmaCols + lane / kMmaCols % 2 * Rows,
                                       chunk + lane / kMmaCols / 2);
    return chunk_offset<RowBytes, F>(row + lane % kMmaCols, chunk + lane / kMmaCols);
  }

  const uint32_t offset_;
};

}  // namespace fp8mm::cuda::sm80

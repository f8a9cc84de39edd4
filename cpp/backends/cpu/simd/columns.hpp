// The selective micro-kernel. Vectors run along n: a few columns of b are decoded in registers, and each row
// of sums takes them in order, so that a sum doesn't depend on which columns were skipped.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

template <class Isa, class Decoder>
FP8MM_INLINE void add_columns_with(const Columns columns, const Decoder& decoder) {
  using Floats = typename Isa::Floats;
  constexpr int kVectors = Decoder::kVectors, kLanes = Isa::kLanes;
  for (int step = 0; step < columns.count; step += kStep) {
    FP8MM_UNROLL
    for (int col = 0; col < kColumnsAtOnce; ++col) prefetch(columns.next[col] + step);
#pragma GCC unroll 1
    for (int i = step; i < step + kStep; i += kVectors * kLanes) {
      Floats weights[kColumnsAtOnce][kVectors];
      FP8MM_UNROLL
      for (int col = 0; col < kColumnsAtOnce; ++col) {
        decoder(columns.b[col] + i, weights[col]);
        // The gain can't be moved to a or to the sums: a may be any float32, with no range to spare.
        if constexpr (Decoder::kGain != 1) {
          FP8MM_UNROLL
          for (int v = 0; v < kVectors; ++v) weights[col][v] *= Decoder::kGain;
        }
      }
#pragma GCC unroll 1
      for (int row = 0; row < columns.rows; ++row) {
        float* totals = columns.sums + row * columns.sums_stride + i;
        Floats sums[kVectors];
        FP8MM_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[v] = load<Floats>(totals + v * kLanes);
        FP8MM_UNROLL
        for (int col = 0; col < kColumnsAtOnce; ++col) {
          const Floats value = splat<Floats>(columns.a[row * columns.a_stride + col]);
          FP8MM_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[v] = Isa::multiply_add(value, weights[col][v], sums[v]);
        }
        FP8MM_UNROLL
        for (int v = 0; v < kVectors; ++v) store(totals + v * kLanes, sums[v]);
      }
    }
  }
}

template <class Isa>
void add_columns(const Columns& columns) {
  with_decoder<Isa>(columns.type, [&](auto decoder) { add_columns_with<Isa>(columns, decoder); });
}

}  // namespace
}  // namespace fp8mm::cpu

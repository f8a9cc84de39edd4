// Reading FP8 operands of any stride and alignment, 16 elements at a time.
#pragma once

#include "backends/gpu/elements.cuh"

namespace fp8mm::gpu {

inline constexpr int kCodes = 256;
inline constexpr int kRunBytes = 16;

struct alignas(kRunBytes) Run {
  static constexpr int kWords = kRunBytes / 4;
  uint32_t words[kWords];

  __device__ uint8_t operator[](int i) const { return words[i / 4] >> (i % 4 * 8); }
};

// The elements of a row from `col` on, and zeros outside the matrix. It touches no byte outside the row.
__device__ inline Run load_run(const Matrix& matrix, int64_t rows, int64_t cols, int64_t row, int64_t col) {
  Run run = {};
  if (row >= rows || col >= cols) return run;
  const uint8_t* first = element<uint8_t>(matrix, row, col);
  const auto address = reinterpret_cast<uintptr_t>(first);
  const bool contiguous = matrix.col_stride == 1;
  const int skew = address % 4;
  // The branches share one return, because clang would otherwise keep `run` in memory.
  if (contiguous && address % kRunBytes == 0 && col + kRunBytes <= cols) {
    run = *reinterpret_cast<const Run*>(first);
  } else if (contiguous && col >= skew && col - skew + kRunBytes + 4 <= cols) {
    const auto* words = reinterpret_cast<const uint32_t*>(first - skew);
#pragma unroll
    for (int i = 0; i < Run::kWords; ++i) run.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  } else {
    const int count = min(cols - col, int64_t{kRunBytes});
#pragma unroll
    for (int i = 0; i < kRunBytes; ++i, first += matrix.col_stride) {
      // Without the pin, a caller's loop keeps all 16 offsets in registers.
      pin(first);
      if (i < count) run.words[i / 4] |= uint32_t{*first} << (i % 4 * 8);
    }
  }
  return run;
}

}  // namespace fp8mm::gpu

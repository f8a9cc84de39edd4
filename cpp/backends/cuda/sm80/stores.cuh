// Writes a lane's run of neighbouring results to d, in whole words where d allows it.
#pragma once

#include "backends/gpu/epilogue.cuh"

namespace fp8mm::cuda::sm80 {

template <int Count>
struct Results {
  float at[Count];
};

template <int Count>
struct alignas(std::min(4 * Count, 16)) Words {
  uint32_t at[Count];
};

// This is not inlined, as every row of a tile would get its own copy of this rare case.
template <int Count>
__device__ __noinline__ void store_singly(Matrix d, int64_t row, int64_t col, int64_t cols,
                                          Results<Count> results) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (col + i < cols) store_float(d, row, col + i, results.at[i]);
  }
}

// Stores the run as whole words if d's layout and alignment allow it, and returns whether it did.
template <int Count>
__device__ bool store_words(const Matrix& d, int64_t row, int64_t col, int64_t cols,
                            const Results<Count>& results) {
  return col + Count <= cols && d.col_stride == 1 && with_float_type(d.type, [&]<class T>(T) {
           using Packed = Words<Count * sizeof(T) / 4>;
           T* const first = element<T>(d, row, 0) + col;
           if (reinterpret_cast<uintptr_t>(first) % alignof(Packed) != 0) return false;
           Packed words;
#pragma unroll
           for (int i = 0; i < std::ssize(words.at); ++i) {
             if constexpr (sizeof(T) == 4) {
               words.at[i] = to_bits(results.at[i]);
             } else {
               words.at[i] = pack<T>(results.at[2 * i], results.at[2 * i + 1]);
             }
           }
           *reinterpret_cast<Packed*>(first) = words;
           return true;
         });
}

// Applies the activation and the residual to the sums from `col` on, and stores them. This is not inlined, as
// every row of a tile would get its own copy.
template <int Count>
__device__ __noinline__ void finish_and_store(const Gemm& gemm, int matrix, uint32_t row, uint32_t col,
                                              Results<Count> results) {
  if (col >= gemm.n) return;
  const int halves = is_gated(gemm.epilogue.activation), count = min(static_cast<int>(gemm.n - col), Count);
  Packet values = {};
#pragma unroll
  for (int i = 0; i < Count; ++i) values.at[i] = results.at[i];
  values = finish_run<Count>(gemm, values, matrix, row, col >> halves, count >> halves);
  const auto store = [&]<int Length>(Results<Length> finished) {
#pragma unroll
    for (int i = 0; i < Length; ++i) finished.at[i] = values.at[i];
    const Matrix d = matrix_at(gemm.d, matrix);
    if constexpr (Length == 1) {
      store_float(d, row, col >> halves, finished.at[0]);
    } else if (!store_words(d, row, col >> halves, gemm.d_cols(), finished)) {
      store_packet(d, values, row, col >> halves, count >> halves);
    }
  };
  halves ? store(Results<Count / 2>()) : store(Results<Count>());
}

}  // namespace fp8mm::cuda::sm80

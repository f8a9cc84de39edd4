// The activation and the residual, for a thread's run of neighbouring sums.
#pragma once

#include "backends/gpu/packet.cuh"

namespace fp8mm::gpu {

constexpr bool needs_finishing(const Gemm& gemm) {
  return gemm.epilogue.activation || gemm.epilogue.residual.type;
}

// The first `Count` of `values` come from scale_sum(), in the order of b_row_of(). Returns the elements of d
// from `col` on: `Count` of them, or half as many under a gate. Only the first `count` lie inside d.
template <int Count>
__device__ Packet finish_run(const Gemm& gemm, const Packet& values, int matrix, int64_t row, int64_t col,
                             int count) {
  const Matrix& residual = gemm.epilogue.residual;
  Packet results;
#pragma unroll
  for (float& result : results.at) result = kNoResidual;
  if (residual.type)
    results =
        RawPacket<AnyFloat>::load<false>(matrix_at(residual, matrix), row, col, count).widened(residual.type);
  with_activation<false>(gemm.epilogue.activation, [&](auto known) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      results.at[i] = finish<FastMath>(decltype(known)::value, values.at[i], 0.0f, results.at[i]);
  });
  with_activation<true>(gemm.epilogue.activation, [&](auto known) {
#pragma unroll
    for (int i = 0; i < Count / 2; ++i)
      results.at[i] =
          finish<FastMath>(decltype(known)::value, values.at[2 * i], values.at[2 * i + 1], results.at[i]);
  });
  return results;
}

}  // namespace fp8mm::gpu

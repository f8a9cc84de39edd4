// Plain code for SPV_INTEL_subgroup_matrix_multiply_accumulate, on float16 or bfloat16 with float32 sums and
// M = 8.
//
// Lane i has column i of each matrix: of A as a value for each row, of B as pairs of rows with the lower one
// in the low bits, and of C and the result as a value for each row.
#pragma once

#include "rules.hpp"

namespace stand_in {

inline constexpr int kRows = 8;

inline float widen(uint16_t bits, bool bfloat16) {
  return bfloat16 ? sycl::bit_cast<float>(uint32_t{bits} << 16) : float{sycl::bit_cast<sycl::half>(bits)};
}

// Plain arrays and a rolled loop, because a CPU device is slow both to compile and to run anything else.
[[gnu::always_inline]] inline Vector<float, kRows> multiply(Vector<short, kRows> a,
                                                            Vector<int, kSubGroup / 2> b,
                                                            Vector<float, kRows> c, bool bfloat16) {
  float a_column[kRows], sums[kRows];
  uint32_t b_column[kSubGroup / 2];
#pragma unroll
  for (int row = 0; row < kRows; ++row) a_column[row] = widen(a[row], bfloat16), sums[row] = c[row];
#pragma unroll
  for (int pair = 0; pair < kSubGroup / 2; ++pair) b_column[pair] = b[pair];
#pragma nounroll
  for (int k = 0; k < kSubGroup; ++k) {
    const float factor = widen(b_column[k / 2] >> k % 2 * 16, bfloat16);
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      sums[row] = sycl::fma(sycl::group_broadcast(sub_group(), a_column[row], k), factor, sums[row]);
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) c[row] = sums[row];
  return c;
}

}  // namespace stand_in

SYCL_EXTERNAL [[gnu::always_inline]] stand_in::Vector<float, 8> stand_in_multiply(
    int32_t k, stand_in::Vector<short, 8> a, stand_in::Vector<int, 8> b, stand_in::Vector<float, 8> c,
    int32_t operands) {
  using namespace stand_in;
  constexpr int kPackedFloat16 = 0x400 | 0x800, kPackedBFloat16 = 0x1000 | 0x2000;
  const bool known = k == kSubGroup && (operands == kPackedFloat16 || operands == kPackedBFloat16);
  return obeyed(!is_whole_sub_group() ? kWholeSubGroup
                : known               ? kNone
                                      : kMatrixOperands)
             ? multiply(a, b, c, operands == kPackedBFloat16)
             : __builtin_nanf("");
}

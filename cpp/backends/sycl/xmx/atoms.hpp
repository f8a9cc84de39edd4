// The atoms that the kernels take from sycl-tla. They are those that compile to the instructions of Intel's
// published SPIR-V extensions, which tests can stand in for; its newer ones are inline assembly.
#pragma once

// The atoms' own headers rely on these includes.
#include <cute/layout.hpp>

#include <cute/arch/copy_xe_legacy.hpp>
#include <cute/arch/mma_xe_legacy.hpp>

namespace fp8mm::intel::xmx {

using Multiply = cute::XE_8x16x16_F32F16F16F32_TT;
using MultiplyBFloat16 = cute::XE_8x16x16_F32BF16BF16F32_TT;
using AtomA = cute::intel::short8;     // A 16-bit float from each of 8 rows; lanes go along k.
using AtomB = cute::intel::int8;       // Sixteen 16-bit floats along k; lanes go along n.
using AtomSums = cute::intel::float8;  // A sum from each of 8 rows; lanes go along n.
using Coordinate = cute::intel::coord_t;

// Lane i gets the i-th 16-bit element of each row.
template <int kRows>
using LoadRows =
    std::tuple_element_t<kRows / 16, std::tuple<cute::XE_2D_U16x8x16_LD_N, cute::XE_2D_U16x16x16_LD_N,
                                                cute::XE_2D_U16x32x16_LD_N>>;

// Lane i gets the i-th 32-bit element of each row.
template <int kRows>
using LoadWideRows =
    std::tuple_element_t<kRows / 16, std::tuple<cute::XE_2D_U32x8x16_LD_N, cute::XE_2D_U32x16x16_LD_N,
                                                cute::XE_2D_U32x32x16_LD_N>>;

// Lane i gets 8 words of row i.
using LoadTransposed = cute::XE_2D_U32x16x8_LD_T;

inline constexpr int kPrefetchRows = 8;

// Prefetches a cache line from each of kPrefetchRows rows, as two blocks of 32 bytes. sycl-tla's atom for
// this shape calls a function that the linker doesn't know, instead of the instruction.
template <class... Operands>
void prefetch_lines([[maybe_unused]] Operands... operands) {
#ifdef __SYCL_DEVICE_ONLY__
  __spirv_Subgroup2DBlockPrefetchINTEL(1, 32, kPrefetchRows, 2, operands...);
#endif
}

}  // namespace fp8mm::intel::xmx

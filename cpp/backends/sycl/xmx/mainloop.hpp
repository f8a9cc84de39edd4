// A sub-group's sums along k.
//
// A step multiplies its even columns, then its odd ones. In that order, the codes that block loads give a
// lane are those that the matrix instruction wants from it, so nothing moves between lanes. The order is the
// same for every tile and either kind of load, so all kernels give the same bits.
#pragma once

#include <sycl/sycl.hpp>

#include "backends/sycl/xmx/codes.hpp"
#include "backends/sycl/xmx/params.hpp"

namespace fp8mm::intel::xmx {

inline constexpr int kPrefetchAhead = 4 * kLineBytes;

template <Tile kTile>
using Sums = AtomSums[kTile.atoms_along_m()][kTile.atoms_along_n()];

// Converts two float16 to bfloat16 by truncating. That is exact for widened codes, which have at most three
// bits of mantissa.
inline uint32_t halves_to_bfloat16(uint32_t halves) {
  const auto widen = [](uint16_t half) { return to_bits(sycl::bit_cast<sycl::half>(half)); };
  return widen(halves) >> 16 | (widen(halves >> 16) & 0xFFFF0000);
}

template <Tile kTile, bool kBFloat16 = false>
[[gnu::always_inline]] inline void add_step(const Params& params, const Codes<kTile>& codes,
                                            Sums<kTile>& sums) {
  if constexpr (kTile.kind == Kind::kFloats && !kBFloat16) {
    if (params.gemm.a.type == FP8MM_BFLOAT16) return add_step<kTile, true>(params, codes, sums);
  }
  using Atom = std::conditional_t<kBFloat16, MultiplyBFloat16, Multiply>;
#pragma unroll
  for (int byte = 0; byte < 2; ++byte) {
    AtomA a[kTile.atoms_along_m()];
#pragma unroll
    for (int row = 0; row < kTile.part_m; ++row) {
      a[row / kAtomRows][row % kAtomRows] = kTile.kind == Kind::kFloats
                                                ? codes.a[row] >> 16 * byte
                                                : params.a_widening.halves(codes.a[row], byte);
    }
#pragma unroll
    for (int j = 0; j < kTile.atoms_along_n(); ++j) {
      AtomB b;
#pragma unroll
      for (int word = 0; word < kStepK / 4; ++word) {
        const uint32_t halves = params.b_widening.halves(codes.b[j][word], byte);
        b[word] = kBFloat16 ? halves_to_bfloat16(halves) : halves;
      }
#pragma unroll
      for (int i = 0; i < kTile.atoms_along_m(); ++i) Atom::fma(sums[i][j], a[i], b, sums[i][j]);
    }
  }
}

// Adds the columns from `col`, a multiple of kStepK, up to `stop`, which is a multiple of kStepK too, or else
// k.
template <Tile kTile>
[[gnu::always_inline]] inline void add_products(const Params& params, const Rows& a, const Rows& b, int k,
                                                int col, int stop, int lane, Sums<kTile>& sums) {
  if (params.block_loads) {
    const BlockLoader<kTile> loader(a, b, k);
    // A block load gives zeros beyond its region, which is right only if the rows end there too.
    const int end = loader.columns() == k ? k : loader.columns() / kStepK * kStepK;
    for (int ahead = 0; col == 0 && ahead < std::min(end, kPrefetchAhead); ahead += kLineBytes)
      loader.prefetch(ahead);
    for (; col < std::min(end, stop); col += kStepK) {
      Codes<kTile> codes;
      loader.load(col, codes);
      if (col % kLineBytes == 0) loader.prefetch(col + kPrefetchAhead);
      add_step(params, codes, sums);
    }
  }
  for (; col < stop; col += kStepK) {
    Codes<kTile> codes;
    load_plainly(a, b, col, k, lane, codes);
    add_step(params, codes, sums);
  }
}

}  // namespace fp8mm::intel::xmx

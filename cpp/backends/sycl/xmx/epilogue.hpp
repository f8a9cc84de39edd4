// Finishes a sub-group's sums. Lanes go along n, so the stores to a row are adjacent.
#pragma once

#include "backends/sycl/epilogue.hpp"
#include "backends/sycl/xmx/scales.hpp"

namespace fp8mm::intel::xmx {

// `unit` is the power of two that widening took from each product.
template <Tile kTile>
[[gnu::always_inline]] inline void write_part(const Item& item, const Gemm& gemm, const Sums<kTile>& sums,
                                              float unit, int64_t first_row, int64_t first_col) {
  const RowScales<kTile> a_scales(item, gemm, first_row,
                                  [&](uint32_t row) { return final_scale(gemm, gemm.a_scale, row); });
#pragma unroll
  for (int j = 0; j < kTile.atoms_along_n(); ++j) {
    const int64_t col = first_col + j * kAtomCols + item.lane();
    const Column column(gemm, std::min(col, gemm.n - 1));
    const int rows = col < gemm.n ? std::min<int64_t>(gemm.m - first_row, kTile.part_m) : 0;
#pragma unroll
    for (int i = 0; i < kTile.atoms_along_m(); ++i) {
      // The loop is not unrolled, so that an atom has one copy of the activations' code. It shifts the sums
      // down, because an index would move them out of registers.
      AtomSums atom = sums[i][j];
#pragma nounroll
      for (int row = 0; row < kAtomRows; ++row) {
        const float a_scale = a_scales.of(item, i, row);
        if (i * kAtomRows + row < rows)
          column.store(first_row + i * kAtomRows + row, atom[0] * unit, a_scale);
#pragma unroll
        for (int next = 1; next < kAtomRows; ++next) atom[next - 1] = atom[next];
      }
    }
  }
}

}  // namespace fp8mm::intel::xmx

// The scales of a sub-group's part, and sums that apply them along k.
#pragma once

#include "backends/gpu/tiling.hpp"
#include "backends/sycl/elements.hpp"
#include "backends/sycl/launch.hpp"
#include "backends/sycl/xmx/mainloop.hpp"
#include "core/epilogue.hpp"

namespace fp8mm::intel::xmx {

// A scale for each row of a part. Each lane reads one row's scale with load(row), and broadcasts it when it
// is needed.
template <Tile kTile>
class RowScales {
 public:
  template <class Load>
  [[gnu::always_inline]] RowScales(const Item& item, const Gemm& gemm, int64_t first_row, Load load) {
#pragma unroll
    for (int i = 0; i < kTile.part_m; i += kLanes)
      own_[i / kLanes] = load(std::min(first_row + i + item.lane(), gemm.m - 1));
  }

  [[gnu::always_inline]] float of(const Item& item, int atom, int row) const {
    return sycl::group_broadcast(item.lanes, own_[atom * kAtomRows / kLanes],
                                 atom * kAtomRows % kLanes + row);
  }

 private:
  float own_[divide_up(kTile.part_m, kLanes)];
};

// Sums each run of columns that shares its scales separately, and adds that to `sums` times those scales.
// Scales that don't vary along k are left to the epilogue.
template <Tile kTile>
[[gnu::always_inline]] inline void add_scaled_products(const Item& item, const Params& params,
                                                       const Gemm& gemm, const Rows& a, const Rows& b,
                                                       int64_t first_row, int64_t first_col,
                                                       Sums<kTile>& sums) {
  const int k = gemm.k;
  for (int start = 0; start < k; start += params.scale_cols) {
    const auto scale_of = [&](const Scale& scale, uint32_t row) {
      return gpu::scales_vary_along_k(gemm) ? load_scale(scale, row, start) : 1.0f;
    };
    const RowScales<kTile> a_scales(item, gemm, first_row,
                                    [&](uint32_t row) { return scale_of(gemm.a_scale, row); });
    float b_scales[kTile.atoms_along_n()];
#pragma unroll
    for (int j = 0; j < kTile.atoms_along_n(); ++j)
      b_scales[j] = scale_of(gemm.b_scale, std::min(first_col + j * kAtomCols + item.lane(), gemm.n - 1));

    Sums<kTile> run = {};
    add_products<kTile>(params, a, b, k, start, std::min(start + params.scale_cols, k), item.lane(), run);
#pragma unroll
    for (int index = 0; index < kTile.part_m; ++index) {
      const int i = index / kAtomRows, row = index % kAtomRows;
      const float a_scale = a_scales.of(item, i, row);
#pragma unroll
      for (int j = 0; j < kTile.atoms_along_n(); ++j)
        sums[i][j][row] = scale_sum(run[i][j][row] * params.unit, a_scale, b_scales[j], sums[i][j][row]);
    }
  }
}

}  // namespace fp8mm::intel::xmx

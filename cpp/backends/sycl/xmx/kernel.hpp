// The XMX kernel. A work-group computes tiles of d, and each of its sub-groups one part of a tile, with the
// sums in registers. Block loads bring FP8 codes from the cache straight into registers, where they are
// widened to 16-bit floats for the matrix instructions. Sub-groups share operands only through the Xe core's
// cache, into which they prefetch, so there is no local memory and no barrier.
#pragma once

#include <sycl/ext/intel/experimental/grf_size_properties.hpp>

#include "backends/sycl/tiles.hpp"
#include "backends/sycl/xmx/epilogue.hpp"
#include "backends/sycl/xmx/instances.hpp"

namespace fp8mm::intel::xmx {

static_assert(kAtomCols == kLanes);

// Whatever touches the sums is inlined, so that they stay in registers.
template <Tile kTile>
[[gnu::always_inline]] inline void compute_part(const Item& item, const Params& params, const Gemm& gemm,
                                                int64_t row, int64_t col) {
  const int part = item.sub_group();
  const Rows a = rows_of(gemm.a, row, std::min<int64_t>(gemm.m - row, kTile.m),
                         part / kTile.parts_along_n() * kTile.part_m);
  const Rows b = rows_of(gemm.b, col, std::min<int64_t>(gemm.n - col, kTile.n),
                         part % kTile.parts_along_n() * kTile.part_n);
  if (a.first >= a.count || b.first >= b.count) return;
  Sums<kTile> sums = {};
  if constexpr (kTile.kind == Kind::kDense) {
    add_products<kTile>(params, a, b, gemm.k, 0, gemm.k, item.lane(), sums);
  } else {
    add_scaled_products<kTile>(item, params, gemm, a, b, row + a.first, col + b.first, sums);
  }
  write_part<kTile>(item, gemm, sums, kTile.kind == Kind::kDense ? params.unit : 1.0f, row + a.first,
                    col + b.first);
}

// It takes a Tile's members, because a kernel's name can't have a struct among its template arguments.
template <Kind kKind, int... kSizes>
struct Product {
  static constexpr Tile kTile{kKind, kSizes...};
  static constexpr size_t kWorkItems = kTile.sub_groups() * kLanes;

  Params params;

  [[gnu::flatten]] void operator()(sycl::nd_item<1> place) const {
    const Item item{place.get_group(), place.get_sub_group()};
    for_each_tile(item, params.gemm, kTile.m, kTile.n,
                  [&](const Gemm& gemm, int64_t row, int64_t col)
                      __attribute__((always_inline)) { compute_part<kTile>(item, params, gemm, row, col); });
  }

  auto get(sycl::ext::oneapi::experimental::properties_tag) const {
    namespace oneapi = sycl::ext::oneapi::experimental;
    constexpr auto kLaneCount = oneapi::sub_group_size<kLanes>;
    constexpr auto kItemCount = oneapi::work_group_size<kWorkItems>;
    if constexpr (kTile.registers == kUsualRegisters) {
      return oneapi::properties{kLaneCount, kItemCount};
    } else {
      return oneapi::properties{kLaneCount, kItemCount,
                                sycl::ext::intel::experimental::grf_size<kTile.registers>};
    }
  }

  static void submit(sycl::queue& queue, const Params& params, size_t work_groups) {
    queue.parallel_for(sycl::nd_range<1>(work_groups * kWorkItems, kWorkItems), Product{params});
  }

  static Instance instance(const char* name) { return {name, kTile, sycl::get_kernel_id<Product>, submit}; }
};

}  // namespace fp8mm::intel::xmx

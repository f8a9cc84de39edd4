// The product that one band of rows stands for, in a single, batched or grouped problem.
#pragma once

#include "backends/gpu/rounds.hpp"
#include "backends/sycl/elements.hpp"
#include "backends/sycl/launch.hpp"

namespace fp8mm::intel {

using gpu::Band;
using gpu::count_tiles;

// A whole sub-group calls it, and looks at a group of rows in each lane.
inline Band find_band(const Item& item, const Gemm& gemm, int64_t index, int height) {
  if (!gemm.grouped()) return gpu::find_plain_band(gemm, index, height);
  const sycl::sub_group lanes = item.lanes;
  int64_t row = 0;
  for (int64_t first = 0; first < gemm.batch && row < gemm.m; first += kLanes) {
    const int64_t group = first + item.lane();
    const int64_t size =
        group < gemm.batch ? std::max(*element<int32_t>(gemm.routing.sizes, 0, group), 0) : 0;
    const int64_t reach = row + sycl::inclusive_scan_over_group(lanes, size, sycl::plus<>());
    const uint32_t start = std::min(reach - size, gemm.m), end = std::min(reach, gemm.m);
    const uint32_t bands = (end - start + height - 1) / height;
    const uint32_t so_far = sycl::inclusive_scan_over_group(lanes, bands, sycl::plus<>());
    const int owner = sycl::reduce_over_group(lanes, index < so_far ? 0 : 1, sycl::plus<>());
    if (owner < kLanes) {
      const uint32_t first_row = start + (index - (so_far - bands)) * height;
      return {sycl::group_broadcast(lanes, first_row, owner), sycl::group_broadcast(lanes, end, owner), 0,
              static_cast<int>(first + owner), false};
    }
    row = sycl::group_broadcast(lanes, end, kLanes - 1);
    index -= sycl::group_broadcast(lanes, so_far, kLanes - 1);
  }
  return {row + index * height, gemm.m, 0, 0, true};
}

// The problem with the band's matrices alone. Past the last group it is an empty sum, without scales or a
// bias.
inline Gemm narrow_to(Gemm gemm, const Band& band) {
  gemm.m = band.end_row;
  gemm.a = matrix_at(gemm.a, band.a_matrix);
  gemm.a_scale.values = matrix_at(gemm.a_scale.values, band.a_matrix);
  gemm.d = matrix_at(gemm.d, band.a_matrix);
  gemm.b = matrix_at(gemm.b, band.b_matrix);
  gemm.b_scale.values = matrix_at(gemm.b_scale.values, band.b_matrix);
  gemm.epilogue.bias = matrix_at(gemm.epilogue.bias, band.b_matrix);
  if (band.past_groups)
    gemm.k = gemm.a_scale.values.type = gemm.b_scale.values.type = gemm.epilogue.bias.type = 0;
  return gemm;
}

// Calls body(the narrowed problem, first row, first column) for each of the work-group's tiles of d.
// Work-groups that run together share their rows of b.
template <class Body>
void for_each_tile(const Item& item, const Gemm& gemm, int height, int width, Body body) {
  const int64_t bands = gpu::count_bands(gemm, height), tiles = count_tiles(gemm, height, width);
  for (int64_t tile = item.group_index(); tile < tiles; tile += item.groups()) {
    const Band band = find_band(item, gemm, tile % bands, height);
    if (band.first_row < band.end_row) body(narrow_to(gemm, band), band.first_row, tile / bands * width);
  }
}

}  // namespace fp8mm::intel

// Finds a band of any problem, also among groups whose sizes only the device knows.
#pragma once

#include "backends/gpu/cutting.hpp"
#include "backends/gpu/elements.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::gpu {

// A whole warp calls it, and looks at a group in each lane.
__device__ inline Band find_band(const Gemm& gemm, int64_t index, int height) {
  if (!gemm.grouped()) return find_plain_band(gemm, index, height);
  int64_t row = 0;
  for (int64_t first = 0; first < gemm.batch && row < gemm.m; first += kWarpThreads) {
    const int64_t group = first + lane_index();
    const int64_t size = group < gemm.batch ? max(*element<int32_t>(gemm.routing.sizes, 0, group), 0) : 0;
    const int64_t reach = row + running_sum(size);
    const int64_t start = min(reach - size, gemm.m), end = min(reach, gemm.m);
    const int bands = divide_up(end - start, height), bands_so_far = running_sum(bands);
    if (const LaneMask beyond = ballot(index < bands_so_far)) {
      const int owner = lowest_lane(beyond);
      return {shuffle(start + (index - (bands_so_far - bands)) * height, owner), shuffle(end, owner), 0,
              static_cast<int>(first + owner), false};
    }
    row = shuffle(end, kWarpThreads - 1);
    index -= shuffle(bands_so_far, kWarpThreads - 1);
  }
  return {row + index * height, gemm.m, 0, 0, true};
}

}  // namespace fp8mm::gpu

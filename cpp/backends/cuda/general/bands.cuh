// Cuts the rows of a single, batched or grouped problem into bands: up to a tile's rows that share one b.
#pragma once

#include "backends/cuda/driver.hpp"
#include "backends/cuda/elements.cuh"
#include "backends/cuda/warp.cuh"

namespace fp8mm::cuda::general {

inline constexpr int kTile = 64;  // Along m, n and k.

struct Band {
  int64_t first_row, end_row;  // Those past a tile's height belong to later bands. There may be none.
  int a_matrix, b_matrix;      // Indices into the batches of a and d, and of b and the bias.
  bool past_groups;
};

// Only the device knows the groups' sizes, so for them it is a bound: each group, and the rows past the last,
// may end in a partial band.
constexpr int64_t count_bands(const Gemm& gemm) {
  return gemm.grouped() ? std::min(gemm.m, gemm.m / kTile + gemm.batch + 1)
                        : gemm.batch * divide_up(gemm.m, kTile);
}

// A whole warp calls it, and looks at a group in each lane.
__device__ inline Band find_band(const Gemm& gemm, int64_t index) {
  if (!gemm.grouped()) {
    const int64_t bands = divide_up(gemm.m, kTile);
    const int matrix = index / bands;
    return {index % bands * kTile, gemm.m, matrix, matrix, false};
  }
  int64_t row = 0;
  for (int64_t first = 0; first < gemm.batch && row < gemm.m; first += kWarpThreads) {
    const int64_t group = first + lane_index();
    const int64_t size = group < gemm.batch ? max(*element<int32_t>(gemm.group_sizes, 0, group), 0) : 0;
    const int64_t reach = row + running_sum(size);
    const int64_t start = min(reach - size, gemm.m), end = min(reach, gemm.m);
    const int bands = divide_up(end - start, kTile), bands_so_far = running_sum(bands);
    if (const unsigned beyond = __ballot_sync(~0u, index < bands_so_far)) {
      const int owner = __ffs(beyond) - 1;
      return {__shfl_sync(~0u, start + (index - (bands_so_far - bands)) * kTile, owner),
              __shfl_sync(~0u, end, owner), 0, static_cast<int>(first + owner), false};
    }
    row = __shfl_sync(~0u, end, kWarpThreads - 1);
    index -= __shfl_sync(~0u, bands_so_far, kWarpThreads - 1);
  }
  return {row + index * kTile, gemm.m, 0, 0, true};
}

}  // namespace fp8mm::cuda::general

// What a cluster of the selective kernel works on: a few rows of d, as wide as one cache line of a column of
// b.
#pragma once

#include "backends/cuda/driver.hpp"
#include "backends/gpu/bytes.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::cuda::selective {

inline constexpr int kWarps = 8, kThreads = kWarps * kWarpThreads;
inline constexpr int kTileN = 128;
inline constexpr int kLineRuns = kTileN / kRunBytes;

// Code here is compiled for `Rows`, the most rows in a tile, and `Bits`, the unsigned type as wide as a's
// elements.
struct Tile {
  int first_row, rows, first_n;
  int rank, blocks;  // This block's place in the cluster, and the cluster's size.
};

}  // namespace fp8mm::cuda::selective

// Spreads element-wise work on a matrix of any shape over a grid: x runs along a row, and y down the rows.
#pragma once

#include <bit>

#include "backends/gpu/runtime.hpp"
#include "vendor/device.cuh"

namespace fp8mm::gpu {

inline constexpr int kGridThreads = 256;

// `pieces` is the number of work items in one row. The grid has at least one block, even for an empty matrix.
inline Launch over_matrix(const void* function, int64_t rows, int64_t pieces, const Device& device) {
  constexpr int64_t kBlocksPerUnit = 32;
  const int64_t width = std::bit_ceil<uint64_t>(std::clamp<int64_t>(pieces, 1, kGridThreads)),
                height = kGridThreads / width;
  const int64_t blocks = device.units * kBlocksPerUnit;
  const int64_t across = std::clamp<int64_t>(divide_up(pieces, width), 1, blocks);
  const int64_t down = std::clamp<int64_t>(divide_up(rows, height), 1, blocks / across);
  return {function, dim3(across, down), dim3(width, height)};
}

// Launches a cluster of `blocks` blocks for each row. A grid's x is limited, so the rows are cut into runs,
// which y counts. The last run may reach past the rows.
inline Launch over_rows(const void* function, int64_t rows, unsigned threads, unsigned blocks = 1) {
  const int64_t runs = divide_up(rows, kMaxBlocks);
  return {function, dim3(divide_up(rows, runs) * blocks, runs), threads,
          blocks > 1 ? dim3(blocks) : kNoCluster};
}

// The row of this block in a launch by over_rows(). A cluster passes its index as `place`, which works
// because rows get clusters only when they are few enough for one run.
__device__ inline int64_t row_of_block(unsigned place = blockIdx.x) {
  return int64_t{blockIdx.y} * gridDim.x + place;
}

// The indices that one thread visits, for a range-based loop.
struct Stride {
  int64_t index, step, limit;

  __device__ Stride begin() const { return *this; }
  __device__ Stride end() const { return *this; }
  __device__ bool operator!=(const Stride&) const { return index < limit; }
  __device__ void operator++() { index += step; }
  __device__ int64_t operator*() const { return index; }
};

__device__ inline Stride grid_rows(int64_t rows) {
  return {blockIdx.y * blockDim.y + threadIdx.y, gridDim.y * blockDim.y, rows};
}

// The first column of each piece of `width` columns.
__device__ inline Stride grid_cols(int64_t cols, int64_t width) {
  return {(blockIdx.x * blockDim.x + threadIdx.x) * width, gridDim.x * blockDim.x * width, cols};
}

}  // namespace fp8mm::gpu

// Which problems a Hopper kernel takes, and how it sees them.
#pragma once

#include "backends/cuda/sm90/plan.hpp"

namespace fp8mm::cuda::sm90 {

// Why the kernel can't take the problem, in words that complete "it can't, because ..."; null if it can.
const char* refuse(const Gemm& gemm, const Tile& tile);

// Whether TMA can write such a matrix. It stores whole 16-byte units, so a row must end on one.
bool can_store(const Matrix& d, int64_t rows, int64_t cols);

// Whether the rows of the weights in each of the tile's segments share a scale. Under a gate, a segment's
// gates must share one scale, and its ups another.
bool has_whole_segments(const Gemm& gemm, const Scale& weight_scale, int64_t weight_rows, const Tile& tile);

// The problem as the kernel sees it: a transposed kernel has the operands swapped. d and the epilogue are
// unchanged.
Gemm oriented(Gemm gemm, const Tile& tile);

}  // namespace fp8mm::cuda::sm90

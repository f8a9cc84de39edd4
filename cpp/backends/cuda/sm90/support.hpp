// Which problems a Hopper kernel takes, and how it sees them.
#pragma once

#include "backends/cuda/sm90/plan.hpp"

namespace fp8mm::cuda::sm90 {

// Why the kernel can't take the problem, in words that complete "it can't, because ..."; null if it can.
const char* refuse(const Gemm& gemm, const Tile& tile);

// The problem as the kernel sees it: a transposed kernel has the operands swapped. d and the bias stay.
Gemm oriented(Gemm gemm, const Tile& tile);

}  // namespace fp8mm::cuda::sm90

// The one argument of a Hopper kernel.
#pragma once

#include <cuda.h>

#include "backends/cuda/sm90/plan.hpp"

namespace fp8mm::cuda::sm90 {

struct Params {
  CUtensorMap a_map, b_map, d_map;
  Plan plan;
  int m, n;
  Vector a_scale, b_scale, bias;
  Matrix d;
  bool d_mapped;  // d_map is set. Without it, threads write d at any strides.
};

// Whether TMA can address the rows of `matrix`.
bool fits_tma(const Matrix& matrix, int64_t rows, int64_t cols);

// a and b must fit TMA.
Status make_params(const Gemm& gemm, const Tile& tile, const Plan& plan, Params& params);

}  // namespace fp8mm::cuda::sm90

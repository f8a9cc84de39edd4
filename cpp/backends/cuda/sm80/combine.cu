#include "backends/cuda/sm80/combine.hpp"

#include "backends/cuda/dependent_launch.cuh"
#include "backends/gpu/elements.cuh"
#include "backends/gpu/grid.cuh"

namespace fp8mm::cuda::sm80 {
namespace {

struct Combine {
  Gemm gemm;
  Matrix sums;
  int parts;
};

__global__ void combine_parts(const __grid_constant__ Combine job) {
  const Gemm& gemm = job.gemm;
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(gemm.m)) {
    for (int64_t col : grid_cols(gemm.n, 1)) {
      const float a_scale = load_scale(gemm.a_scale.values, row, 0);
      const float b_scale = load_scale(gemm.b_scale.values, col, 0);
      const float bias = gemm.epilogue.bias.type ? load_float(gemm.epilogue.bias, 0, col) : 0.0f;
      const float* first = element<float>(job.sums, row, col);
      float sum = 0;
#pragma unroll 4
      for (int part = 0; part < job.parts; ++part) sum += first[part * job.sums.batch_stride];
      store_float(gemm.d, row, col, scale_sum(sum, a_scale, b_scale, bias));
    }
  }
}

}  // namespace

Status combine(const Gemm& gemm, int parts, const Device& device, void* stream) {
  const Combine job{gemm, parts_in(gemm.scratch, gemm), parts};
  return launch(over_matrix(as_function(combine_parts), gemm.m, gemm.n, device), &job, device, stream);
}

Status load_combine() { return load(as_function(combine_parts)); }

}  // namespace fp8mm::cuda::sm80

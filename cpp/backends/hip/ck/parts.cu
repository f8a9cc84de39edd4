#include "backends/hip/ck/parts.hpp"

#include "backends/gpu/elements.cuh"
#include "backends/gpu/grid.cuh"

namespace fp8mm::hip::xdl {
namespace {

using namespace gpu;

struct Parts {
  Gemm gemm;
  Matrix sums;
  int parts;
};

__global__ void __launch_bounds__(kGridThreads) finish_parts(const __grid_constant__ Parts job) {
  const Gemm& gemm = job.gemm;
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(gemm.m)) {
    const auto scale_of = [&](const Scale& scale, uint32_t index) {
      return scales_vary_along_k(gemm) ? 1.0f : load_scale(scale, index, 0);
    };
    const auto add_up = [&](int64_t col) {
      const float a_scale = scale_of(gemm.a_scale, row), b_scale = scale_of(gemm.b_scale, col),
                  bias = load_bias(gemm, 0, col);
      const float* first = element<float>(job.sums, row, col);
      float sum = 0;
#pragma unroll 4
      for (int part = 0; part < job.parts; ++part) sum += first[part * job.sums.batch_stride];
      return scale_sum(sum, a_scale, b_scale, bias);
    };
    for (int64_t col : grid_cols(gemm.d_cols(), 1)) {
      const float residual = load_residual(gemm, 0, row, col), value = add_up(col);
      const float up = is_gated(gemm.epilogue.activation) ? add_up(gemm.n / 2 + col) : 0.0f;
      store_float(gemm.d, row, col, finish<FastMath>(gemm.epilogue.activation, value, up, residual));
    }
  }
}

}  // namespace

Status add_parts(const Gemm& gemm, int parts, const Device& device, void* stream) {
  const Parts job{gemm, problem_of_parts(gemm).d, parts};
  return launch(over_matrix(as_function(finish_parts), gemm.m, gemm.d_cols(), device), &job, device, stream);
}

Status load_add_parts() { return load(as_function(finish_parts)); }

}  // namespace fp8mm::hip::xdl

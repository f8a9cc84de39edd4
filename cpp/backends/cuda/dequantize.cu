// Dequantising: neighbouring threads take neighbouring elements, at any strides.
#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/elements.cuh"
#include "backends/cuda/grid.cuh"
#include "backends/cuda/quantize.hpp"

namespace fp8mm::cuda {
namespace {

__global__ void dequantize_elements(const Dequantize job) {
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(job.rows)) {
    const float scale = load_float(job.scale, row);
    for (int64_t col : grid_cols(job.cols, 1)) {
      store_float(job.x, row, col, decode(*element<uint8_t>(job.q, row, col), job.q.type) * scale);
    }
  }
}

}  // namespace

Status dequantize(const Dequantize& job, const Device& device, void* stream) {
  return launch(over_matrix(as_function(dequantize_elements), job.rows, job.cols, device), &job, device,
                stream);
}

Status load_dequantizer() { return load(as_function(dequantize_elements)); }

}  // namespace fp8mm::cuda

// Dequantising: neighbouring threads take neighbouring elements, at any strides.
#include "backends/gpu/elements.cuh"
#include "backends/gpu/grid.cuh"
#include "backends/gpu/quantize/quantize.hpp"

namespace fp8mm::gpu {
namespace {

__global__ void dequantize_elements(const Dequantize job) {
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(job.rows)) {
    for (int64_t col : grid_cols(job.cols, 1)) {
      const uint8_t code =
          job.meta.type ? load_sparse_code(job.q, job.meta, row, col) : *element<uint8_t>(job.q, row, col);
      store_float(job.x, row, col, decode(code, job.q.type) * load_scale(job.scale, row, col));
    }
  }
}

}  // namespace

Status enqueue(const Dequantize& job, const Device& device, void* stream) {
  return launch(over_matrix(as_function(dequantize_elements), job.rows, job.cols, device), &job, device,
                stream);
}

Status load_dequantizer() { return load(as_function(dequantize_elements)); }

}  // namespace fp8mm::gpu

// Dequantising. Aligned rows of e4m3 or e5m2 become bfloat16 a packet at a time, which is how a product
// widens its input. Otherwise neighbouring threads take neighbouring elements, at any strides.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/packet.cuh"
#include "backends/gpu/quantize/quantize.hpp"
#include "vendor/codes.cuh"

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

template <bool E4m3>
__device__ uint4 to_bfloat16(uint2 codes, float scale) {
  const auto pair = [&](uint16_t two) {
    const float2 values = decode_pair<E4m3>(two);
    return pack<BFloat16>(values.x * scale, values.y * scale);
  };
  return {pair(codes.x), pair(codes.x >> 16), pair(codes.y), pair(codes.y >> 16)};
}

constexpr int kPacketsPerThread = 2;

// A thread's packets lie a block's width apart, and are all loaded before any is used.
__global__ void __launch_bounds__(kGridThreads) dequantize_packets(const Dequantize job) {
  const uint32_t step = blockDim.x * kPacket, cols = job.cols;
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(job.rows)) {
    const int64_t scale_row = static_cast<uint32_t>(row) / job.scale.block_rows * job.scale.values.row_stride;
    for (uint32_t first = blockIdx.x * kPacketsPerThread * step + threadIdx.x * kPacket; first < cols;
         first += gridDim.x * kPacketsPerThread * step) {
      uint2 codes[kPacketsPerThread];
      uint32_t scales[kPacketsPerThread];
#pragma unroll
      for (int i = 0; i < kPacketsPerThread; ++i) {
        const uint32_t col = min(first + i * step, cols - kPacket);
        codes[i] = *reinterpret_cast<const uint2*>(element<uint8_t>(job.q, row, 0) + col);
        scales[i] = load_scale_bits(job.scale.values,
                                    scale_row + col / job.scale.block_cols * job.scale.values.col_stride);
      }
#pragma unroll
      for (int i = 0; i < kPacketsPerThread; ++i) {
        const float scale = scale_to_float(scales[i], job.scale.values.type);
        if (first + i * step < cols) {
          *reinterpret_cast<uint4*>(element<BFloat16>(job.x, row, 0) + first + i * step) =
              job.q.type == FP8MM_E4M3 ? to_bfloat16<true>(codes[i], scale)
                                       : to_bfloat16<false>(codes[i], scale);
        }
      }
    }
  }
}

bool has_whole_packets(const Dequantize& job) {
  return (job.q.type == FP8MM_E4M3 || job.q.type == FP8MM_E5M2) && job.x.type == FP8MM_BFLOAT16 &&
         !job.meta.type && job.cols % kPacket == 0 && has_aligned_rows(job.q, kPacket) &&
         has_aligned_rows(job.x) &&
         (job.scale.block_cols % kPacket == 0 || job.scale.block_cols == FP8MM_WHOLE);
}

}  // namespace

Status enqueue(const Dequantize& job, const Device& device, void* stream) {
  return launch(has_whole_packets(job)
                    ? over_matrix(as_function(dequantize_packets), job.rows,
                                  divide_up(job.cols, kPacketsPerThread * kPacket), device)
                    : over_matrix(as_function(dequantize_elements), job.rows, job.cols, device),
                &job, device, stream);
}

Status load_dequantizer() {
  const Status status = load(as_function(dequantize_elements));
  return status.ok() ? load(as_function(dequantize_packets)) : status;
}

}  // namespace fp8mm::gpu

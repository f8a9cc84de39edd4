// Quantising under a norm, with any scales but row scales that have to be found (quantize.cu has those). A
// block takes one row. Fixed row scales, and blocks that lie in a warp's lanes, need one reading of x. Any
// other scales are found by a launch of their own, and then applied like fixed ones.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/passes/passes.hpp"
#include "backends/gpu/quantize/block_scale.cuh"
#include "backends/gpu/quantize/quantize.hpp"

namespace fp8mm::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kMaxNormThreads)
    quantize_normed_packets(const __grid_constant__ Quantize job) {
  const int64_t row = row_of_block();
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (row >= job.rows || !job.row_map.in_use(row)) return;
  const float fixed = job.fixed_scale ? load_scale(job.scale.values, row, 0) : 1.0f;
  for_each_normed_packet<T, true, kNormedPackets>(job, row, [&](const Packet& packet, uint32_t col) {
    if (!job.fixed_scale) return quantize_across_lanes(job, packet, row, col);
    if (col < job.cols) store_codes<true>(job, Encoder(job, fixed).encode(packet), row, col);
  });
}

// Raises each scale that covers the packet to at least the packet's own; the scales start at zero. Positive
// floats order like their bits, so an integer atomicMax does it.
__device__ void raise_scales(const Quantize& job, Packet packet, uint32_t row, uint32_t col) {
  const auto raise = [&](uint32_t at, uint32_t amax) {
    atomicMax(element<uint32_t>(job.scale.values, row / job.scale.block_rows, at / job.scale.block_cols),
              to_bits(find_scale(job, amax)));
  };
  if (job.scale.block_cols == FP8MM_WHOLE) {
    const uint32_t amax = warp_max(packet.largest_finite());
    if (lane_index() == 0) raise(0, amax);
    return;
  }
  uint32_t amax = 0;
  const uint32_t end = min(col + kPacket, static_cast<uint32_t>(job.cols));
#pragma unroll 1
  for (; col < end; ++col, packet.shift_in(0.0f)) {
    if (is_finite(packet.at[0])) amax = max(amax, to_bits(packet.at[0]) & kMagnitudeMask);
    if (col + 1 == end || (col + 1) % job.scale.block_cols == 0) raise(col, amax), amax = 0;
  }
}

__device__ void apply_scales(const Quantize& job, Packet packet, int64_t row, uint32_t col) {
  if (col >= job.cols) return;
  const auto scale_at = [&](uint32_t at) {
    return job.scale.by_row() ? load_scale(job.scale.values, row, 0) : load_scale(job.scale, row, at);
  };
  if (job.scale.block_cols == FP8MM_WHOLE || job.scale.block_cols % kPacket == 0)
    return store_codes<false>(job, Encoder(job, scale_at(col)).encode(packet), row, col);
#pragma unroll 1
  for (int i = 0; i < kPacket && col < job.cols; ++i, ++col, packet.shift_in(0.0f))
    *element<uint8_t>(job.q, row, col) = quantize_value(packet.at[0], scale_at(col), format_of(job.q.type));
}

// One launch finds the scales or, if they are fixed, writes the codes.
__global__ void __launch_bounds__(kMaxNormThreads) quantize_normed_any(const __grid_constant__ Quantize job) {
  const int64_t row = row_of_block();
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (row >= job.rows || !job.row_map.in_use(row)) return;
  for_each_normed_packet<AnyFloat, false, 1>(job, row, [&](const Packet& packet, uint32_t col) {
    job.fixed_scale ? apply_scales(job, packet, row, col) : raise_scales(job, packet, row, col);
  });
}

// Two kernels: one for any job, and one for whole packets whose scales need only one reading of x.
std::array<const void*, 2> normed_quantizers(fp8mm_type type) {
  return {as_function(quantize_normed_any),
          with_float_type(type, []<class T>(T) { return as_function(quantize_normed_packets<T>); })};
}

}  // namespace

Status quantize_normed(const Quantize& job, const Device& device, void* stream) {
  Quantize rest = job;
  if (job.rows == 0 || job.cols == 0) {
    rest.norm = {};
    return enqueue(rest, device, stream);
  }
  const bool one_reading =
      job.fixed_scale ? job.scale.by_row() && has_whole_packets(job) : has_blocks_across_lanes(job);
  const Launch each_row =
      over_rows(normed_quantizers(job.x.type)[one_reading], job.rows, norm_threads(job.cols));
  if (one_reading || job.fixed_scale) return launch(each_row, &job, device, stream);

  Status status = enqueue(Transform{.rows = count_blocks(job.rows, job.scale.block_rows),
                                    .cols = count_blocks(job.cols, job.scale.block_cols),
                                    .y = job.scale.values},
                          device, stream);
  if (status.ok()) status = launch(each_row, &job, device, stream);
  rest.fixed_scale = true;
  return status.ok() ? launch(each_row, &rest, device, stream) : status;
}

Status load_normed_quantizers() { return load_for_float_types(normed_quantizers); }

}  // namespace fp8mm::gpu

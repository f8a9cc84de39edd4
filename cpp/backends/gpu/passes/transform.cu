// The Transform pass. Under a norm a block takes one row; otherwise a thread takes one packet at a time. Only
// the kind of input is compiled in.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/passes/passes.hpp"
#include "backends/gpu/quantize/encoder.cuh"

namespace fp8mm::gpu {
namespace {

using AnyPacket = RawPacket<AnyFloat>;

__device__ void store_saturated(const Transform& job, Packet packet, int64_t row, int64_t col) {
  const float factor = job.factor.type ? *static_cast<const float*>(job.factor.data) : 1.0f;
  const Format format = format_of(job.y.type);
  uint64_t codes = 0;
#pragma unroll 1
  for (int i = 0; i < kPacket; ++i, packet.shift_in(0.0f))
    codes |= uint64_t{encode(packet.at[0] * factor, format)} << 8 * i;
  store_codes<false>(job.y, codes, row, col, job.cols - col);
}

__device__ void store_sum(const Transform& job, Packet packet, const AnyPacket& residual, int64_t row,
                          int64_t col) {
  if (job.residual.type) {
    const Packet added = residual.widened(job.residual.type);
#pragma unroll
    for (int i = 0; i < kPacket; ++i)
      packet.at[i] = finish(FP8MM_NO_ACTIVATION, packet.at[i], 0.0f, added.at[i]);
  }
  if (is_fp8(job.y.type)) return store_saturated(job, packet, row, col);
  store_packet(job.y, packet, row, col, job.cols - col);
}

template <Input Kind>
__global__ void __launch_bounds__(kGridThreads) transform_packets(const __grid_constant__ Transform job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(job.rows)) {
    if (!job.row_map.in_use(row)) continue;
    const int64_t source = job.row_map.source(row);
#pragma unroll 1
    for (int64_t col : grid_cols(job.cols, kPacket)) {
      const auto input = InputPacket<AnyFloat, Kind>::template load<false>(job, source, col, job.cols - col);
      const auto residual = AnyPacket::load<false>(job.residual, row, col, job.cols - col);
      store_sum(job, input.prepared(job), residual, row, col);
    }
  }
}

template <class T, bool Whole>
__global__ void __launch_bounds__(kMaxNormThreads, 1) norm_rows(const __grid_constant__ Transform job) {
  const int64_t row = row_of_block();
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (row >= job.rows || !job.row_map.in_use(row)) return;
  for_each_normed_packet<T, Whole, Whole ? kNormedPackets : 1>(
      job, row, [&](const Packet& packet, int64_t col) {
        if constexpr (Whole) {
          store_packet(job.y, packet, row, col, job.cols - col);
        } else {
          store_sum(job, packet, AnyPacket::load<false>(job.residual, row, col, job.cols - col), row, col);
        }
      });
}

// Two kernels: one for any job, and one for whole packets with no residual.
std::array<const void*, 2> transforms(fp8mm_type type, Input kind) {
  return with_input_kind(type, kind, []<class T, Input Kind>(T, Known<Kind>) {
    if constexpr (Kind == Input::kNormed) {
      return std::array{as_function(norm_rows<AnyFloat, false>), as_function(norm_rows<T, true>)};
    } else {
      return std::array{as_function(transform_packets<Kind>), as_function(transform_packets<Kind>)};
    }
  });
}

}  // namespace

Status enqueue(const Transform& job, const Device& device, void* stream) {
  const bool whole = job.cols % kPacket == 0 && has_aligned_rows(job.x) && !job.residual.type &&
                     (!job.norm.weight.type || has_aligned_rows(job.norm.weight));
  const void* function = transforms(job.x.type, input_of(job))[whole];
  return launch(job.norm.present ? over_rows(function, job.rows, norm_threads(job.cols))
                                 : over_matrix(function, job.rows, divide_up(job.cols, kPacket), device),
                &job, device, stream);
}

Status load_transform() { return load_for_all_inputs(transforms); }

}  // namespace fp8mm::gpu

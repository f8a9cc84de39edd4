// The Combine pass. A thread sums one packet of a token, with the rows of several of its experts in flight at
// once.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/passes/passes.hpp"

namespace fp8mm::gpu {
namespace {

template <class T, bool Whole>
__device__ Packet sum_ranks(const Combine& job, int64_t token, int64_t col) {
  constexpr int kInFlight = !Whole ? 2 : sizeof(T) == 2 ? 8 : 4;
  const int top = job.top;
  const int32_t* places = static_cast<const int32_t*>(job.places.data) + token * top;
  Packet sum = {};
#pragma unroll 1
  for (int64_t first = 0; first < top; first += kInFlight) {
    int32_t rows[kInFlight];
    uint32_t weights[kInFlight];
    RawPacket<T> values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t index = token * job.weights.row_stride + (first + i) * job.weights.col_stride;
      rows[i] = first + i < top ? places[first + i] : -1;
      weights[i] = first + i < top ? load_bits(job.weights.data, job.weights.type, index) : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      values[i] =
          RawPacket<T>::template load<Whole>(job.sorted, rows[i], col, rows[i] < 0 ? 0 : job.cols - col);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (rows[i] < 0) continue;
      const float weight = to_float(weights[i], job.weights.type);
      const Packet packet = values[i].widened(job.sorted.type);
#pragma unroll
      for (int j = 0; j < kPacket; ++j) sum.at[j] = fmaf(weight, packet.at[j], sum.at[j]);
    }
  }
  return sum;
}

template <class T, bool Whole>
__global__ void __launch_bounds__(kGridThreads) combine_experts(const __grid_constant__ Combine job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t token : grid_rows(job.tokens)) {
    for (int64_t col : grid_cols(job.cols, kPacket)) {
      const auto residual = RawPacket<AnyFloat>::load<false>(job.residual, token, col, job.cols - col);
      Packet sum = sum_ranks<T, Whole>(job, token, col);
      if (job.residual.type) {
        const Packet added = residual.widened(job.residual.type);
#pragma unroll
        for (int i = 0; i < kPacket; ++i) sum.at[i] += added.at[i];
      }
      store_packet(job.y, sum, token, col, job.cols - col);
    }
  }
}

// Two kernels: one for any layout of the sorted rows, and one for whole packets.
std::array<const void*, 2> combiners(fp8mm_type type) {
  return {as_function(combine_experts<AnyFloat, false>),
          with_float_type(type, []<class T>(T) { return as_function(combine_experts<T, true>); })};
}

}  // namespace

Status enqueue(const Combine& job, const Device& device, void* stream) {
  const bool whole = job.cols % kPacket == 0 && has_aligned_rows(job.sorted);
  return launch(
      over_matrix(combiners(job.sorted.type)[whole], job.tokens, divide_up(job.cols, kPacket), device), &job,
      device, stream);
}

Status load_combine() { return load_for_float_types(combiners); }

}  // namespace fp8mm::gpu

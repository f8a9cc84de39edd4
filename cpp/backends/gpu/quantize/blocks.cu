// Quantising with block scales. A block that is one row high and a power of two wide, from one packet up to a
// packet for each lane, lies in neighbouring lanes of a warp and is read once. Any other block goes to a
// thread block, which reads it a second time from the cache.
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/quantize/block_scale.cuh"
#include "backends/gpu/quantize/quantize.hpp"

namespace fp8mm::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int warp_rows(Input kind) { return kind == Input::kGated ? 2 : 4; }

template <class T, Input Kind>
__global__ void __launch_bounds__(kThreads) quantize_in_lanes(const __grid_constant__ Quantize job) {
  constexpr int kRows = warp_rows(Kind);
  constexpr int64_t kSkipped = -1;
  const uint32_t warp = blockIdx.x * (kThreads / kWarpThreads) + warp_index();
  const uint32_t across = divide_up(job.cols, kWarpCols);
  const int64_t first_row = int64_t{warp / across} * kRows;
  const uint32_t col = warp % across * kWarpCols + lane_index() * kPacket;
  let_next_kernel_start();
  wait_for_previous_kernel();

  int64_t sources[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) sources[i] = first_row + i < job.rows ? first_row + i : kSkipped;
  if (job.row_map.sources.type || job.row_map.counts.type) {
    const int64_t row = first_row + lane_index() % kRows;
    const int64_t source = row < job.rows && job.row_map.in_use(row) ? job.row_map.source(row) : kSkipped;
#pragma unroll
    for (int i = 0; i < kRows; ++i) sources[i] = shuffle(source, i);
  }
  InputPacket<T, Kind> inputs[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const bool inside = col < job.cols && sources[i] >= 0;
    inputs[i] = InputPacket<T, Kind>::template load<true>(job, sources[i], col, inside ? kPacket : 0);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (sources[i] >= 0) quantize_across_lanes(job, inputs[i].prepared(job), first_row + i, col);
  }
}

template <Input Kind>
__global__ void __launch_bounds__(kMaxThreads) quantize_any_blocks(const __grid_constant__ Quantize job) {
  const int64_t across = count_blocks(job.cols, job.scale.block_cols);
  const int64_t blocks = across * count_blocks(job.rows, job.scale.block_rows);
  // Neighbouring threads follow the direction in which x is denser.
  const bool downwards = llabs(job.x.row_stride) < llabs(job.x.col_stride);
  let_next_kernel_start();
  wait_for_previous_kernel();

  for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    const int block_row = block / across, block_col = block % across;
    const int first_row = block_row * job.scale.block_rows, first_col = block_col * job.scale.block_cols;
    const uint32_t rows = min(job.rows - first_row, int64_t{job.scale.block_rows});
    const uint32_t cols = min(job.cols - first_col, int64_t{job.scale.block_cols});
    const uint32_t packets = divide_up(cols, kPacket);
    const uint32_t lines = downwards ? packets : rows, length = downwards ? rows : packets;
    const auto for_each_packet = [&](auto body) {
      if (length == 0) return;
#pragma unroll 1
      for (uint32_t line = 0, place = threadIdx.x;; place += blockDim.x) {
        line += place / length, place %= length;
        if (line >= lines) break;
        const int row = first_row + (downwards ? place : line), offset = (downwards ? line : place) * kPacket;
        if (!job.row_map.in_use(row)) continue;
        const auto input = InputPacket<AnyFloat, Kind>::template load<false>(
            job, job.row_map.source(row), first_col + offset, cols - offset);
        body(input.template prepared<Kind == Input::kPlain>(job), row, first_col + offset, cols - offset);
      }
    };
    float scale;
    if (job.fixed_scale) {
      scale = load_scale(job.scale.values, block_row, block_col);
    } else {
      uint32_t amax = 0;
      for_each_packet(
          [&](const Packet& packet, int, int, int) { amax = max(amax, packet.largest_finite()); });
      scale = find_scale(job, block_max(amax));
      if (threadIdx.x == 0) *element<float>(job.scale.values, block_row, block_col) = scale;
      __syncthreads();
    }
    const Encoder encoder(job, scale);
    for_each_packet([&](const Packet& packet, int row, int col, int count) {
      store_codes<false>(job.q, encoder.encode(packet), row, col, count);
    });
  }
}

std::array<const void*, 2> block_quantizers(fp8mm_type type, Input kind) {
  return with_input_kind(type, kind, []<class T, Input Kind>(T, Known<Kind>) {
    constexpr Input kKind = without_norm(Kind);
    return std::array{as_function(quantize_in_lanes<T, kKind>), as_function(quantize_any_blocks<kKind>)};
  });
}

}  // namespace

bool has_block_scales(const Quantize& job) {
  return job.scale.block_cols != FP8MM_WHOLE ||
         (job.scale.block_rows != 1 && job.scale.block_rows != FP8MM_WHOLE);
}

Status quantize_blocks(const Quantize& job, const Device& device, void* stream) {
  const int32_t height = job.scale.block_rows, width = job.scale.block_cols;
  const int64_t blocks = count_blocks(job.rows, height) * count_blocks(job.cols, width);
  if (blocks == 0 || (job.fixed_scale && job.rows * job.cols == 0)) return {};
  const auto [in_lanes, any_blocks] = block_quantizers(job.x.type, input_of(job));

  const int64_t warps = divide_up(job.rows, warp_rows(input_of(job))) * divide_up(job.cols, kWarpCols);
  if (has_blocks_across_lanes(job) && warps <= kMaxBlocks) {
    return launch({in_lanes, grid_size(divide_up(warps, kThreads / kWarpThreads), 0), kThreads}, &job, device,
                  stream);
  }
  constexpr int kPacketsPerThread = 4;
  const int64_t packets =
      std::min<int64_t>(job.rows, height) * divide_up(std::min<int64_t>(job.cols, width), kPacket);
  const unsigned threads =
      std::clamp<int64_t>(round_up(packets / kPacketsPerThread, kWarpThreads), kWarpThreads, kMaxThreads);
  return launch({any_blocks, grid_size(blocks, 0), threads}, &job, device, stream);
}

Status load_block_quantizers() { return load_for_all_inputs(block_quantizers); }

}  // namespace fp8mm::gpu

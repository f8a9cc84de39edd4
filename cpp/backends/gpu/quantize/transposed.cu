// Quantising the rows of a column-major x, as a backward pass needs. A cluster takes a strip of rows, 64
// bytes of every column, and its blocks share the columns. They hold the strip in shared memory while they
// find the scales, so x is read once; only what doesn't fit is read again: on Hopper, columns past about
// 14336. Where a scale covers only a part of each row, the grid's y counts those parts.
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/quantize/block_scale.cuh"
#include "backends/gpu/quantize/patches.cuh"
#include "backends/gpu/quantize/quantize.hpp"

namespace fp8mm::gpu {
namespace {

using namespace transposed;

struct alignas(128) Header {
  uint32_t amax[kStripBytes / 2];  // By row of the strip, over this block's columns.
  float divisors[kStripBytes / 2];
};

template <class T, bool Whole>
__global__ void __launch_bounds__(kThreads, 3) quantize_strips(const __grid_constant__ Transposed arguments) {
  constexpr int kRows = Patches<T>::kRows, kStripRows = kLanesDown * kRows;
  extern __shared__ Header header[];
  const Quantize& job = arguments.job;
  const BlockCluster cluster;
  const int own_row = lane_index() % kLanesDown * kRows;
  const int64_t first_row = int64_t{cluster.index()} * kStripRows;
  const uint32_t start = blockIdx.y * job.scale.block_cols;
  const Patches<T> patches(
      arguments, reinterpret_cast<Step*>(header + 1), first_row + own_row,
      start + cluster.rank() * arguments.steps * kStepCols + lane_index() / kLanesDown * kPacket,
      min(job.cols, int64_t{start} + job.scale.block_cols));
  if (threadIdx.x < kStripRows) header->amax[threadIdx.x] = 0;
  __syncthreads();
  let_next_kernel_start();
  wait_for_previous_kernel();

  patches.load();
  uint32_t amax[kRows];
  const uint32_t largest = patches.measure(amax);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int distance = kLanesDown; distance < kWarpThreads; distance *= 2)
      amax[r] = max(amax[r], shuffle_xor(amax[r], distance));
    if (lane_index() < kLanesDown) atomicMax(&header->amax[own_row + r], amax[r]);
  }
  cluster.sync();
  if (const int64_t row = first_row + threadIdx.x; threadIdx.x < kStripRows) {
    uint32_t most = 0;
#pragma unroll
    for (unsigned rank = 0; rank < kMaxCluster; ++rank) {
      if (rank < cluster.blocks()) most = max(most, cluster.read(&header->amax[threadIdx.x], rank));
    }
    const float scale = find_scale(job, most);
    header->divisors[threadIdx.x] = divisor_for(most, scale);
    if (cluster.rank() == 0 && row < job.rows) *element<float>(job.scale.values, row, blockIdx.y) = scale;
  }
  __syncthreads();
  cluster.finish_reading();
  patches.template encode<Whole>(header->divisors + own_row, largest);
  // The other blocks must have read this block's maxima before it ends and loses its shared memory.
  cluster.wait_for_readers();
}

const void* strip_quantizer(fp8mm_type type, bool whole) {
  return with_float_type(type, [&]<class T>(T) {
    return whole ? as_function(quantize_strips<T, true>) : as_function(quantize_strips<T, false>);
  });
}

// The steps that fit in shared memory if `blocks` blocks share a multiprocessor. With several, some can load
// while others compute.
int steps_that_fit(int blocks, const Device& device) {
  return ((device.shared_bytes + kReservedSharedBytes) / blocks - kReservedSharedBytes - sizeof(Header)) /
         sizeof(Step);
}

// The columns that share a scale.
int64_t part_cols(const Quantize& job) { return std::min<int64_t>(job.cols, job.scale.block_cols); }

}  // namespace

bool holds_its_strips(const Quantize& job, const Device& device) {
  const int blocks = device.clusters[kMaxCluster] ? kMaxCluster : 1;
  return divide_up(part_cols(job), kStepCols) <= blocks * steps_that_fit(2, device);
}

bool suits_transposing(const Quantize& job) {
  const int bytes = bytes_of(job.x.type);
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(job.x.data) | job.x.col_stride * bytes | job.rows * bytes;
  constexpr int kMostParts = 65535;  // The limit of a grid's y.
  const int32_t width = job.scale.block_cols;
  const bool has_long_parts = job.scale.block_rows == 1 && width % kPacket == 0 &&
                              width >= kWarps * kStepCols && divide_up(job.cols, width) <= kMostParts;
  return !job.fixed_scale && job.rows > 0 && (job.scale.by_row() || (has_long_parts && job.cols > 0)) &&
         job.activation == FP8MM_NO_ACTIVATION && !job.norm.present && !job.row_map.sources.type &&
         divide_up(job.rows * bytes, kStripBytes) <= kMaxBlocks && job.x.row_stride == 1 &&
         bits % kPieceBytes == 0;
}

Status quantize_transposed(const Quantize& job, const Device& device, void* stream) {
  const int64_t strips = divide_up(job.rows * bytes_of(job.x.type), kStripBytes);
  const int64_t all_steps = divide_up(part_cols(job), kStepCols),
                parts = count_blocks(job.cols, job.scale.block_cols);
  const auto wants_more_blocks = [&](unsigned blocks) {
    const int64_t steps = divide_up(all_steps, blocks);
    return steps > steps_that_fit(3, device) ||
           (steps > kWarps && strips * parts * blocks < 2 * device.units);
  };
  unsigned blocks = 1;
  while (2 * blocks <= kMaxCluster && device.clusters[2 * blocks] && wants_more_blocks(blocks)) blocks *= 2;
  const int steps = divide_up(all_steps, blocks);
  const Transposed arguments{job, steps, std::min(steps, steps_that_fit(2, device))};
  const bool whole = job.q.col_stride == 1 &&
                     (reinterpret_cast<uintptr_t>(job.q.data) | job.q.row_stride | job.cols) % kPacket == 0;
  const void* function = strip_quantizer(job.x.type, whole);
  if (Status status = allow_all_shared_memory(function, device); !status.ok()) return status;
  return launch({function, dim3(strips * blocks, parts), kThreads, blocks,
                 static_cast<int>(sizeof(Header) + arguments.held * sizeof(Step))},
                &arguments, device, stream);
}

Status load_transposing_quantizers() {
  return load_for_float_types(
      [](fp8mm_type type) { return std::array{strip_quantizer(type, false), strip_quantizer(type, true)}; });
}

}  // namespace fp8mm::gpu

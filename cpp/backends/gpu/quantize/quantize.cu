// Quantising. With row scales a block takes one row, and holds up to 32768 columns of it (28672 with a gate,
// 16384 with a norm, at most 8192 if it is unaligned). A gate costs more than reading x, so where gated rows
// are few, the blocks of a cluster share each row. A tensor scale needs a pass of its own, after which it is
// applied like a fixed one.
#include "backends/gpu/quantize/quantize.hpp"

#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/quantize/row.cuh"

namespace fp8mm::gpu {
namespace {

template <class T, Input Kind, bool Whole = false>
struct DenseRow {
  static constexpr int kCols = kPacket;
  static constexpr Input kKind = Kind;
  const Quantize& job;
  int64_t index, source;

  __device__ uint32_t end() const { return job.cols; }

  __device__ InputPacket<T, Kind> load(int64_t col) const {
    return InputPacket<T, Kind>::template load<Whole>(job, source, col, job.cols - col);
  }

  template <bool Rolled>
  __device__ Packet digest(const InputPacket<T, Kind>& input, float inverse_rms) const {
    return input.template prepared<Rolled>(job, inverse_rms);
  }

  __device__ Packet read(int64_t col) const { return digest<Kind == Input::kPlain>(load(col), 1.0f); }
  __device__ void keep(const Packet&, int64_t) const {}
  __device__ void store(uint64_t codes, int64_t col) const { store_codes<Whole>(job, codes, index, col); }
};

template <class T, Input Kind, int Held>
__global__ void __launch_bounds__(most_threads(Kind)) quantize_rows(const __grid_constant__ Quantize job) {
  using Cluster = std::conditional_t<Kind == Input::kGated, BlockCluster, LoneBlock>;
  const int64_t row = row_of_block(Cluster::index());
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (row >= job.rows || !job.row_map.in_use(row)) return;
  quantize_row<Held, Cluster>(job, DenseRow<T, Kind, (Held > 1)>{job, row, job.row_map.source(row)});
}

// The scale starts at zero. Positive floats order like their bits, so the atomic is an integer one, and
// exact.
template <class T, Input Kind>
__global__ void find_tensor_scale(const __grid_constant__ Quantize job) {
  wait_for_previous_kernel();
  uint32_t largest = 0;
  for (int64_t row : grid_rows(job.rows)) {
    for (int64_t col : grid_cols(job.cols, kPacket))
      largest = max(largest, DenseRow<T, Kind>{job, row, row}.read(col).largest_finite());
  }
  const float scale = find_scale(job, block_max(largest));
  if (threadIdx.x == 0 && threadIdx.y == 0)
    atomicMax(static_cast<uint32_t*>(job.scale.values.data), to_bits(scale));
}

template <class T, Input Kind>
__global__ void apply_scale(const __grid_constant__ Quantize job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t index : grid_rows(job.rows)) {
    if (!job.row_map.in_use(index)) continue;
    const DenseRow<T, Kind> row{job, index, job.row_map.source(index)};
    const Encoder encoder(job, load_scale(job.scale.values, index, 0));
    for (int64_t col : grid_cols(job.cols, kPacket)) row.store(encoder.encode(row.read(col)), col);
  }
}

std::array<const void*, 4> quantizers(fp8mm_type type, Input kind) {
  return with_input_kind(type, kind, []<class T, Input Kind>(T, Known<Kind>) {
    using Narrow = std::conditional_t<Kind == Input::kNormed, AnyFloat, T>;
    return std::array{as_function(quantize_rows<Narrow, Kind, 1>),
                      as_function(quantize_rows<T, Kind, most_held(Kind, sizeof(T))>),
                      as_function(find_tensor_scale<T, without_norm(Kind)>),
                      as_function(apply_scale<T, without_norm(Kind)>)};
  });
}

// The blocks that share a row: enough to occupy every multiprocessor, with four warps or more in each.
unsigned blocks_for_row(const Quantize& job, const Device& device) {
  unsigned blocks = 1;
  while (is_gated(job.activation) && 2 * blocks <= kMaxCluster && device.clusters[2 * blocks] &&
         job.rows * blocks < device.units && job.cols >= 2 * blocks * 4 * kWarpCols)
    blocks *= 2;
  return blocks;
}

Launch row_launch(const Quantize& job, const Device& device) {
  const Input kind = input_of(job);
  const auto kernels = quantizers(job.x.type, kind);
  const bool whole = has_whole_packets(job);
  if (job.norm.present) return over_rows(kernels[whole], job.rows, norm_threads(job.cols));
  const unsigned blocks = blocks_for_row(job, device);
  const int64_t packets = divide_up(job.cols, kPacket * blocks);
  // Few rows finish soonest on many threads. Many rows need several loads in flight in each thread.
  const bool wide = whole && packets > (job.rows <= device.units ? kMaxThreads / 2 : 2 * kWarpThreads);
  const int64_t threads =
      round_up(divide_up(packets, wide ? most_held(kind, bytes_of(job.x.type)) : 1), kWarpThreads);
  return over_rows(kernels[wide], job.rows, std::clamp<int64_t>(threads, kWarpThreads, most_threads(kind)),
                   blocks);
}

}  // namespace

Status enqueue(const Quantize& job, const Device& device, void* stream) {
  if (job.meta.type) return sparsify(job, device, stream);
  if (suits_tiles(job, device)) return quantize_tiles(job, device, stream);
  if (job.transposed.type) {
    const Status status = enqueue(job.first_output(), device, stream);
    return status.ok() ? enqueue(job.second_output(), device, stream) : status;
  }
  if (suits_transposing(job)) return quantize_transposed(job, device, stream);
  if (!job.fixed_scale && job.scale.by_row()) {
    return job.rows ? launch(row_launch(job, device), &job, device, stream) : Status{};
  }
  if (job.norm.present) return quantize_normed(job, device, stream);
  if (has_block_scales(job)) return quantize_blocks(job, device, stream);
  const auto [narrow_rows, wide_rows, find, apply] = quantizers(job.x.type, input_of(job));
  const int64_t packets = divide_up(job.cols, kPacket);
  if (!job.fixed_scale) {
    Status status = clear(job.scale.values.data, sizeof(float), stream);
    if (status.ok()) status = launch(over_matrix(find, job.rows, packets, device), &job, device, stream);
    if (!status.ok()) return status;
  }
  if (job.rows == 0 || job.cols == 0) return {};
  return launch(over_matrix(apply, job.rows, packets, device), &job, device, stream);
}

Status load_quantizers() { return load_for_all_inputs(quantizers); }

}  // namespace fp8mm::gpu

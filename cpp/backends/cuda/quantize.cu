// Quantising. With row scales a block takes one row: it keeps the row in registers while it finds the largest
// magnitude, so x is read once. Two things are read again, from the cache: what the hardware can't convert
// (fnuz formats, extreme values), and columns past 32768 (16384 with swiglu, 8192 in unaligned rows). A
// tensor scale needs a pass of its own, after which it is applied like a fixed one.
#include "backends/cuda/quantize.hpp"

#include "backends/cuda/block_scale.cuh"
#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/grid.cuh"
#include "backends/cuda/packet.cuh"

namespace fp8mm::cuda {
namespace {

// The packets that a thread of the kernel for wide rows keeps in its registers.
constexpr int most_held(bool gated) { return gated ? 2 : 4; }

template <class T, bool Gated, bool Whole = false>
__device__ Packet read(const Quantize& job, int64_t row, int64_t col) {
  InputPacket<T, Gated> input;
  input.template load<Whole>(job, row, col);
  return input.activated(job.activation);
}

template <class T, bool Gated, int Held>
__global__ void __launch_bounds__(kMaxThreads) quantize_rows(const __grid_constant__ Quantize job) {
  constexpr bool kWhole = Held > 1;
  const int64_t row = blockIdx.x;
  const int first = threadIdx.x * kPacket, step = blockDim.x * kPacket;
  let_next_kernel_start();
  wait_for_previous_kernel();

  InputPacket<T, Gated> inputs[Held];
#pragma unroll
  for (int i = 0; i < Held; ++i) inputs[i].template load<kWhole>(job, row, first + i * step);
  Packet held[Held];
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    held[i] = inputs[i].activated(job.activation);
    largest = max(largest, held[i].largest());
  }
  // Unusual values take the slow way, with the packets that didn't fit, which keeps its code out of the fast
  // one.
  const auto read_again = [&](bool skip_held, auto body) {
#pragma unroll 1
    for (int64_t col = first + (skip_held ? Held * step : 0); col < job.cols; col += step) {
      body(read<T, Gated, kWhole>(job, row, col), col);
    }
  };
  const bool finite = largest < kFloatInfinity;
  uint32_t largest_finite = finite ? largest : 0;
  read_again(finite, [&](const Packet& packet, int64_t) {
    largest_finite = max(largest_finite, packet.largest_finite());
  });

  const float scale = block_scale(job, largest_finite);
  if (threadIdx.x == 0) *element<float>(job.scale.values, row, 0) = scale;
  const Encoder encoder(job, scale);
  const bool quick = encoder.is_quick(largest);
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    const int col = first + i * step;
    if (quick && col < job.cols) store_codes<kWhole>(job, encoder.encode_quickly(held[i]), row, col);
  }
  read_again(quick, [&](const Packet& packet, int64_t col) {
    store_codes<kWhole>(job, encoder.encode(packet), row, col);
  });
}

// The scale starts at zero. Positive floats order like their bits, so the atomic is an integer one, and
// exact.
template <class T, bool Gated>
__global__ void find_tensor_scale(const __grid_constant__ Quantize job) {
  wait_for_previous_kernel();
  uint32_t largest = 0;
  for (int64_t row : grid_rows(job.rows)) {
    for (int64_t col : grid_cols(job.cols, kPacket))
      largest = max(largest, read<T, Gated>(job, row, col).largest_finite());
  }
  const float scale = block_scale(job, largest);
  if (threadIdx.x == 0 && threadIdx.y == 0)
    atomicMax(static_cast<uint32_t*>(job.scale.values.data), to_bits(scale));
}

template <class T, bool Gated>
__global__ void apply_scale(const __grid_constant__ Quantize job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int64_t row : grid_rows(job.rows)) {
    const Encoder encoder(job, load_float(job.scale.values, row, 0));
    for (int64_t col : grid_cols(job.cols, kPacket)) {
      store_codes<false>(job, encoder.encode(read<T, Gated>(job, row, col)), row, col);
    }
  }
}

struct Quantizers {
  const void *narrow_rows, *wide_rows, *find_scale, *apply;
};

Quantizers quantizers(fp8mm_type type, bool gated) {
  const auto of = []<class T, bool Gated>(T, std::bool_constant<Gated>) {
    return Quantizers{as_function(quantize_rows<T, Gated, 1>),
                      as_function(quantize_rows<T, Gated, most_held(Gated)>),
                      as_function(find_tensor_scale<T, Gated>), as_function(apply_scale<T, Gated>)};
  };
  return with_float_type(
      type, [&](auto value) { return gated ? of(value, std::true_type()) : of(value, std::false_type()); });
}

}  // namespace

Status quantize(const Quantize& job, const Device& device, void* stream) {
  if (job.meta.type) return sparsify(job, device, stream);
  if (has_block_scales(job)) return quantize_blocks(job, device, stream);
  if (suits_transposing(job, device)) return quantize_transposed(job, device, stream);
  const bool gated = job.activation == FP8MM_SWIGLU;
  const Quantizers kernels = quantizers(job.x.type, gated);
  const int64_t packets = divide_up(job.cols, kPacket);
  if (!job.fixed_scale && job.scale.by_row()) {
    if (job.rows == 0) return {};
    // Few rows finish soonest on many threads. Many rows need several loads in flight in each.
    const bool narrow =
        !has_whole_packets(job) || packets <= (job.rows <= device.units ? kMaxThreads / 2 : 2 * kWarpThreads);
    const int64_t threads = round_up(divide_up(packets, narrow ? 1 : most_held(gated)), kWarpThreads);
    return launch({narrow ? kernels.narrow_rows : kernels.wide_rows, static_cast<unsigned>(job.rows),
                   static_cast<unsigned>(std::clamp<int64_t>(threads, kWarpThreads, kMaxThreads))},
                  &job, device, stream);
  }
  if (!job.fixed_scale) {
    Status status =
        check(cudaMemsetAsync(job.scale.values.data, 0, sizeof(float), static_cast<cudaStream_t>(stream)),
              "clearing the scale");
    if (status.ok())
      status = launch(over_matrix(kernels.find_scale, job.rows, packets, device), &job, device, stream);
    if (!status.ok()) return status;
  }
  if (job.rows == 0 || job.cols == 0) return {};
  return launch(over_matrix(kernels.apply, job.rows, packets, device), &job, device, stream);
}

Status load_quantizers() {
  for (fp8mm_type type : {FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32}) {
    for (bool gated : {false, true}) {
      const Quantizers kernels = quantizers(type, gated);
      for (const void* function :
           {kernels.narrow_rows, kernels.wide_rows, kernels.find_scale, kernels.apply}) {
        if (Status status = load(function); !status.ok()) return status;
      }
    }
  }
  return {};
}

}  // namespace fp8mm::cuda

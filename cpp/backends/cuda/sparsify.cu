// Sparsifying. A block takes one row, and holds what 2:4 keeps in registers while it finds the scale, so x is
// read once. As in quantising, it reads again what doesn't fit and what the hardware can't convert.
#include "backends/cuda/block_scale.cuh"
#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/input_kinds.cuh"
#include "backends/cuda/packet.cuh"
#include "backends/cuda/quantize.hpp"
#include "backends/cuda/sparse.cuh"

namespace fp8mm::cuda {
namespace {

constexpr int kSpan = 2 * kPacket;  // The columns that leave one packet of values.
constexpr int held_spans(bool gated, bool whole) { return whole && !gated ? 2 : 1; }

struct Kept {
  Packet values;
  uint32_t nibbles;

  // The bits of the largest magnitude. There is no NaN to lose.
  __device__ uint32_t largest() const {
    float result = 0.0f;
#pragma unroll
    for (float value : values.at) result = fmaxf(result, fabsf(value));
    return to_bits(result);
  }
};

// keep_two() in about half the instructions, which would otherwise take longer than reading x. NaN becomes
// infinity, which has the same rank and the same code, so that plain comparisons suffice.
__device__ uint32_t select_two(const float* four, float* two) {
  float y[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) y[i] = fminf(four[i], from_bits(kFloatInfinity));
  // Either one half holds both, or each gives its larger.
  const bool low_half = fminf(fabsf(y[0]), fabsf(y[1])) >= fmaxf(fabsf(y[2]), fabsf(y[3]));
  const bool high_half = fminf(fabsf(y[2]), fabsf(y[3])) > fmaxf(fabsf(y[0]), fabsf(y[1]));
  const bool takes_0 = low_half | (fabsf(y[0]) >= fabsf(y[1])),
             takes_3 = high_half | (fabsf(y[3]) > fabsf(y[2]));
  two[0] = high_half ? y[2] : takes_0 ? y[0] : y[1];
  two[1] = low_half ? y[1] : takes_3 ? y[3] : y[2];
  return (high_half ? 2 : takes_0 ? 0 : 1) | (low_half ? 1 << 2 : takes_3 ? 3 << 2 : 2 << 2);
}

template <class T, bool Gated, bool Whole>
struct InputSpan {
  InputPacket<T, Gated> halves[2];

  __device__ void load(const Quantize& job, int64_t row, int64_t col) {
#pragma unroll
    for (int i = 0; i < 2; ++i) halves[i].template load<Whole>(job, row, col + i * kPacket);
  }

  __device__ Kept select(fp8mm_activation activation) const {
    const Packet y[] = {halves[0].activated(activation), halves[1].activated(activation)};
    Kept kept = {};
#pragma unroll
    for (int i = 0; i < kSpan / 4; ++i)
      kept.nibbles += select_two(y[i / 2].at + i % 2 * 4, kept.values.at + 2 * i) << 4 * i;
    return kept;
  }
};

template <bool Whole>
__device__ void store_nibbles(const Matrix& meta, uint32_t nibbles, int64_t row, uint32_t col) {
  uint8_t* first = meta_byte(meta, row, col);
  if constexpr (Whole) {
    *reinterpret_cast<uint16_t*>(first) = nibbles;
  } else {
    first[0] = nibbles, first[meta.col_stride] = nibbles >> 8;
  }
}

template <class T, bool Gated, bool Whole>
__global__ void __launch_bounds__(kMaxThreads) sparsify_rows(const __grid_constant__ Quantize job) {
  constexpr int kHeld = held_spans(Gated, Whole);
  const int64_t row = blockIdx.x;
  const uint32_t first = threadIdx.x * kSpan, step = blockDim.x * kSpan, end = round_up(job.cols, kMetaCols);
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (row >= job.rows) {
#pragma unroll 1
    for (uint32_t col = first; col < end; col += step)
      store_nibbles<Whole>(job.meta, kPaddingNibble * 0x1111, row, col);
    return;
  }

  InputSpan<T, Gated, Whole> inputs[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) inputs[i].load(job, row, first + i * step);
  Kept held[kHeld];
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    held[i] = inputs[i].select(job.activation);
    largest = max(largest, held[i].largest());
    if (first + i * step < end) store_nibbles<Whole>(job.meta, held[i].nibbles, row, first + i * step);
  }
  const auto read_again = [&](bool skip_held, auto body) {
#pragma unroll 1
    for (uint32_t col = first + (skip_held ? kHeld * step : 0); col < end; col += step) {
      InputSpan<T, Gated, Whole> input;
      input.load(job, row, col);
      body(input.select(job.activation), col);
    }
  };
  const bool finite = largest < kFloatInfinity;
  uint32_t amax = finite ? largest : 0;
  read_again(finite, [&](const Kept& kept, uint32_t col) {
    amax = max(amax, kept.values.largest_finite());
    store_nibbles<Whole>(job.meta, kept.nibbles, row, col);
  });

  const float scale = block_scale(job, amax);
  if (threadIdx.x == 0) *element<float>(job.scale.values, row, 0) = scale;
  const Encoder encoder(job, scale);
  const bool quick = encoder.is_quick(largest);
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const uint32_t col = first + i * step;
    if (quick && col < end)
      store_codes<Whole>(job, encoder.encode_quickly(held[i].values), row, col / 2, kPacket);
  }
  read_again(quick, [&](const Kept& kept, uint32_t col) {
    store_codes<Whole>(job, encoder.encode(kept.values), row, col / 2, kPacket);
  });
}

// For any layout, and for whole packets.
std::array<const void*, 2> sparsifiers(fp8mm_type type, bool gated) {
  return with_input_kind(type, gated, []<class T, bool Gated>(T, std::bool_constant<Gated>) {
    return std::array{as_function(sparsify_rows<T, Gated, false>),
                      as_function(sparsify_rows<T, Gated, true>)};
  });
}

bool has_aligned_pairs(const Matrix& meta) {
  return meta.col_stride == 1 &&
         (reinterpret_cast<uintptr_t>(meta.data) | meta.row_stride | meta.batch_stride) % 2 == 0;
}

}  // namespace

Status sparsify(const Quantize& job, const Device& device, void* stream) {
  if (job.rows == 0) return {};
  const bool gated = job.activation == FP8MM_SWIGLU;
  const bool whole = has_whole_packets(job) && has_aligned_pairs(job.meta);
  const int64_t spans = round_up(job.cols, kMetaCols) / kSpan;
  const unsigned threads = std::clamp<int64_t>(round_up(spans / held_spans(gated, whole), kWarpThreads),
                                               kWarpThreads, kMaxThreads);
  const unsigned padded_rows = round_up(job.rows, FP8MM_SPARSE_PADDING);
  return launch({sparsifiers(job.x.type, gated)[whole], padded_rows, threads}, &job, device, stream);
}

Status load_sparsifiers() { return load_for_all_inputs(sparsifiers); }

}  // namespace fp8mm::cuda

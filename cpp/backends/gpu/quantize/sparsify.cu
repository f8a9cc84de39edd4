// Sparsifying. A block takes one row, and quantises what 2:4 keeps of it.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/quantize/quantize.hpp"
#include "backends/gpu/quantize/row.cuh"
#include "backends/gpu/quantize/select_two.cuh"

namespace fp8mm::gpu {
namespace {

constexpr int kSpan = 2 * kPacket;  // The columns that leave one packet of values.

struct Kept : Packet {
  uint32_t nibbles;

  // The bits of the largest magnitude. fmaxf drops NaN, but select_two() leaves none.
  __device__ uint32_t largest() const {
    float result = 0.0f;
#pragma unroll
    for (float value : at) result = fmaxf(result, fabsf(value));
    return to_bits(result);
  }
};

template <class T, Input Kind, bool Whole>
struct SparseRow {
  static constexpr int kCols = kSpan;
  static constexpr Input kKind = Kind;
  const Quantize& job;
  int64_t index;

  struct Span {
    InputPacket<T, Kind> halves[2];

    __device__ float add_squares(const Quantize& job, float sum) const {
      return halves[1].add_squares(job, halves[0].add_squares(job, sum));
    }
  };

  __device__ uint32_t end() const { return round_up(job.cols, kMetaCols); }

  __device__ Span load(int64_t col) const {
    Span span;
#pragma unroll
    for (int i = 0; i < 2; ++i, col += kPacket)
      span.halves[i] = InputPacket<T, Kind>::template load<Whole>(job, index, col, job.cols - col);
    return span;
  }

  template <bool Rolled>
  __device__ Kept digest(const Span& span, float inverse_rms) const {
    const Packet y[] = {span.halves[0].template prepared<Rolled>(job, inverse_rms),
                        span.halves[1].template prepared<Rolled>(job, inverse_rms)};
    Kept kept = {};
#pragma unroll
    for (int i = 0; i < kSpan / 4; ++i)
      kept.nibbles += select_two(y[i / 2].at + i % 2 * 4, kept.at + 2 * i) << 4 * i;
    return kept;
  }

  __device__ void keep(const Kept& kept, uint32_t col) const {
    uint8_t* first = meta_byte(job.meta, index, col);
    if constexpr (Whole) {
      *reinterpret_cast<uint16_t*>(first) = kept.nibbles;
    } else {
      first[0] = kept.nibbles, first[job.meta.col_stride] = kept.nibbles >> 8;
    }
  }

  __device__ void store(uint64_t codes, uint32_t col) const {
    store_codes<Whole>(job.q, codes, index, col / 2, kPacket);
  }
};

template <class T, Input Kind, bool Whole>
__global__ void __launch_bounds__(most_threads(Kind), 1) sparsify_rows(const __grid_constant__ Quantize job) {
  const SparseRow<T, Kind, Whole> row{job, row_of_block()};
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (row.index < job.rows) return quantize_row<Whole ? most_held(Kind, sizeof(T)) / 2 : 1>(job, row);
  if (row.index >= round_up(job.rows, FP8MM_SPARSE_PADDING)) return;
#pragma unroll 1
  for (uint32_t col = threadIdx.x * kSpan; col < row.end(); col += blockDim.x * kSpan)
    row.keep({{}, kPaddingNibble * 0x1111}, col);
}

// Two kernels: one for any layout, and one for whole packets.
std::array<const void*, 2> sparsifiers(fp8mm_type type, Input kind) {
  return with_input_kind(type, kind, []<class T, Input Kind>(T, Known<Kind>) {
    return std::array{as_function(sparsify_rows<AnyFloat, Kind, false>),
                      as_function(sparsify_rows<T, Kind, true>)};
  });
}

}  // namespace

Status sparsify(const Quantize& job, const Device& device, void* stream) {
  if (job.rows == 0) return {};
  const Input kind = input_of(job);
  const bool whole = has_whole_packets(job) && has_aligned_rows(job.meta, sizeof(uint16_t));
  const int held_cols = whole ? most_held(kind, bytes_of(job.x.type)) * kPacket : kSpan;
  const int64_t enough = round_up(round_up(job.cols, kMetaCols) / held_cols, kWarpThreads);
  const unsigned threads = job.norm.present ? norm_threads(job.cols)
                                            : std::clamp<int64_t>(enough, kWarpThreads, most_threads(kind));
  const int64_t padded_rows = round_up(job.rows, FP8MM_SPARSE_PADDING);
  return launch(over_rows(sparsifiers(job.x.type, kind)[whole], padded_rows, threads), &job, device, stream);
}

Status load_sparsifiers() { return load_for_all_inputs(sparsifiers); }

}  // namespace fp8mm::gpu

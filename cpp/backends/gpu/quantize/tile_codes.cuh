// How a thread of the quantiser of tiles turns its patch into codes, by rows or by columns, and stores them.
#pragma once

#include "backends/gpu/quantize/encoder.cuh"
#include "backends/gpu/quantize/tile_sources.cuh"

namespace fp8mm::gpu::tiled {

// Ampere converts to FP8 in software, whose code is too long to unroll, and needs more registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
constexpr int kEncodedAtOnce = 1, kResidentBlocks = 1;
#elif defined(__CUDA_ARCH__) && (__CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1000)
constexpr int kEncodedAtOnce = kPacket, kResidentBlocks = 1;  // Two blocks would spill.
#else
[[maybe_unused]] constexpr int kEncodedAtOnce = kPacket, kResidentBlocks = 2;
#endif

// The rows of the first output are those of y, and the rows of the second are its columns.
struct Output {
  Matrix codes, scales;  // Absent if this output isn't wanted.
  int64_t rows, cols;
  bool is_aligned;  // Whether the packets of codes are aligned.
};

// A row's or a column's scale. One thread takes its reciprocal for all that need it.
struct alignas(8) Divisor {
  float scale;
  float
      reciprocal;  // This is 0 if the scale is too extreme for `divide`, which is then right only for zeros.

  // The steps are those of Encoder. A gradient's codes needn't be exact, so it skips the correction.
  template <Source Kind>
  __device__ float divide(float value) const {
    const float guess = __fmul_rn(value, reciprocal);
    return Kind == Source::kGradient ? guess : fmaf(-fmaf(guess, scale, -value), reciprocal, guess);
  }
};

// Returns the patch's first row or column, and moves it to the end. A rolled loop can't index registers.
template <bool Columns>
__device__ Packet rotate(Patch& patch) {
  Packet first = patch[0];
#pragma unroll
  for (int r = 0; r < kPacket; ++r) {
    if constexpr (Columns) {
      patch[r].shift_in(first.at[r] = patch[r].at[0]);
    } else {
      patch[r] = r + 1 < kPacket ? patch[(r + 1) % kPacket] : first;
    }
  }
  return first;
}

// Writes the patch's rows or its columns, and leaves it as it was. `row` and `col` are its place in that
// output.
template <Source Kind, bool Columns>
__device__ void write_patch(const Output& output, Patch& patch, const Divisor* divisors, uint32_t row,
                            uint32_t col) {
  if (!output.codes.type || col >= output.cols) return;
  uint64_t codes[kPacket] = {};
#pragma unroll kEncodedAtOnce
  for (int r = 0; r < kPacket; ++r) {
#pragma unroll
    for (int i = 1; i < kPacket; ++i) codes[i - 1] = codes[i];
    const Packet packet = rotate<Columns>(patch);
    const Divisor divisor = divisors[r];
    const auto encode_two = [&](int i) -> uint32_t {
      return encode_pair<true>(divisor.divide<Kind>(packet.at[i]), divisor.divide<Kind>(packet.at[i + 1]));
    };
    const auto encode_four = [&](int i) -> uint64_t { return encode_two(i) | encode_two(i + 2) << 16; };
    codes[kPacket - 1] = encode_four(0) | encode_four(4) << 32;
  }
  if (output.is_aligned && row + kPacket <= output.rows && col + kPacket <= output.cols) {
#pragma unroll
    for (int r = 0; r < kPacket; ++r) store_codes<true>(output.codes, codes[r], row + r, col, kPacket);
    return;
  }
#pragma unroll 1
  for (int r = 0; r < kPacket && row + r < output.rows; ++r) {
    store_codes<false>(output.codes, codes[0], row + r, col, output.cols - col);
#pragma unroll
    for (int i = 1; i < kPacket; ++i) codes[i - 1] = codes[i];
  }
}

}  // namespace fp8mm::gpu::tiled

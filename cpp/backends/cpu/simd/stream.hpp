// The GEMM micro-kernel for a few rows of a. Vectors run along k: each code of b is decoded in a register,
// meets up to four decoded rows of a, and is never stored, so a call runs at nearly the speed at which b can
// be read.
#pragma once

#include "backends/cpu/simd/reading.hpp"

namespace fp8mm::cpu {
namespace {

// kSums is how many vector registers can be spared for sums. `Single` supplies a multiply_add for lanes of
// float32, where Isa's is for bfloat16 pairs.
template <class Isa, int kSums, class Single = Isa>
struct Stream {
  using Floats = typename Isa::Floats;
  static constexpr int kCodesPerLane = Isa::kCodesPerLane;
  static constexpr int kTileM = 4, kTileN = 4, kTileK = kPiece;

  static void pack_a(const InputRows& a, int depth, void* packed) {
    with_reader_of_a<Isa>(a, [=](auto read_step) {
      for (int k = 0; k < depth; k += kStep) read_step(0, k, static_cast<float*>(packed) + k / kCodesPerLane);
    });
  }

  template <int kRows, int kCols, class Decoder>
  static FP8MM_INLINE void add_products(const Tile& tile, int first_col, size_t from, size_t to,
                                        Decoder& decoder, Floats (&sums)[kRows][kCols]) {
    const float* a = static_cast<const float*>(tile.a);
    const uint8_t* b = tile.b.data + first_col * tile.b.stride;
    const size_t pitch = tile.depth / kCodesPerLane;
    for (size_t step = from; step < to; step += kStep) {
      FP8MM_UNROLL
      for (int col = 0; col < kCols; ++col) prefetch_next(tile.b, first_col + col, step);
#pragma GCC unroll 1
      for (size_t k = step; k < step + kStep; k += Decoder::kVectors * Isa::kLanes * kCodesPerLane) {
        FP8MM_UNROLL
        for (int col = 0; col < kCols; ++col) {
          Floats weights[Decoder::kVectors];
          decoder(b + col * tile.b.stride + k, weights);
          FP8MM_UNROLL
          for (int i = 0; i < Decoder::kVectors * kRows; ++i) {
            const int v = i / kRows, row = i % kRows;
            const Floats values = load<Floats>(a + row * pitch + k / kCodesPerLane + v * Isa::kLanes);
            sums[row][col] = Isa::multiply_add(values, weights[v], sums[row][col]);
          }
        }
      }
    }
  }

  template <int kRows, int kCols>
  static FP8MM_INLINE void add_to_tile(const Tile& tile, int first_col, const Floats (&sums)[kRows][kCols],
                                       float gain) {
    Floats each[kRows * kCols], totals[kRows * kCols];
    FP8MM_UNROLL
    for (int i = 0; i < kRows * kCols; ++i) each[i] = sums[i % kRows][i / kRows];
    sum_each(each, totals);
    FP8MM_UNROLL
    for (int i = 0; i < kRows * kCols; ++i) {
      tile.sums[(first_col + i / kRows) * tile.sums_stride + i % kRows] += nth_sum(totals, i) * gain;
    }
  }

  template <int kRows, int kCols, class Decoder>
  static FP8MM_INLINE void multiply_cols(const Tile& tile, int first_col, Decoder& decoder) {
    Floats sums[kRows][kCols] = {};
    add_products(tile, first_col, 0, tile.depth, decoder, sums);
    add_to_tile(tile, first_col, sums, Decoder::kGain);
  }

  // Each lane is scaled as a partial sum of its own, so that lanes are still combined only once.
  template <int kRows, int kCols, class Decoder>
  static FP8MM_INLINE void multiply_cols(const Tile& tile, int first_col, Decoder& decoder,
                                         const RunScales& scales) {
    Floats totals[kRows][kCols] = {};
    for (int k = 0; k < tile.depth; k += scales.run) {
      Floats sums[kRows][kCols] = {};
      add_products(tile, first_col, k, k + scales.run < tile.depth ? k + scales.run : tile.depth, decoder,
                   sums);
      const float *a = scales.a + k / kStep * scales.a_pitch,
                  *b = scales.b + k / kStep * scales.b_pitch + first_col;
      FP8MM_UNROLL
      for (int i = 0; i < kRows * kCols; ++i) {
        const int col = i / kRows, row = i % kRows;
        totals[row][col] = Single::multiply_add(sums[row][col] * Decoder::kGain * a[row],
                                                splat<Floats>(b[col]), totals[row][col]);
      }
    }
    add_to_tile(tile, first_col, totals, 1);
  }

  // `scales` is a RunScales, or nothing.
  template <int kRows = kTileM, class Decoder, class... Scales>
  static FP8MM_INLINE void multiply_with(const Tile& tile, Decoder& decoder, const Scales&... scales) {
    if constexpr (kRows > 1) {
      if (tile.rows < kRows) return multiply_with<kRows - 1>(tile, decoder, scales...);
    }
    constexpr int kCols = kRows * kTileN <= kSums ? kTileN : kTileN / 2;
#pragma GCC unroll 1
    for (int col = 0; col < kTileN; col += kCols) multiply_cols<kRows, kCols>(tile, col, decoder, scales...);
  }

  template <class... Scales>
  static void multiply(const Tile& tile, const Scales&... scales) {
    with_decoder<Isa>(tile.b.type, [&](auto decoder) { multiply_with(tile, decoder, scales...); });
  }

  // The last three arguments are for a kernel with a decoder of its own.
  static constexpr GemmKernel kernel(const char* name, Rates rates,
                                     decltype(GemmKernel::pack_a) packer = pack_a,
                                     decltype(GemmKernel::multiply) product = multiply<>,
                                     decltype(GemmKernel::multiply_runs) runs = multiply<RunScales>) {
    return {.name = name,
            .tile_m = kTileM,
            .tile_n = kTileN,
            .tile_k = kTileK,
            .step_m = 1,
            .block_m = 32,
            .packed_bytes = sizeof(float) / kCodesPerLane,
            .rates = rates,
            .pack_a = packer,
            .pack_b = nullptr,
            .multiply = product,
            .multiply_runs = runs};
  }
};

}  // namespace
}  // namespace fp8mm::cpu

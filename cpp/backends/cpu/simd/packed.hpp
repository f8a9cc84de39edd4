// The GEMM micro-kernel for many rows of a: outer products into a tile of sums that stays in registers.
// Vectors run along m and b is broadcast. That way only a is transposed, and the weights, which are usually
// far larger, are decoded as they lie, a few rows at a time, into the L1 cache.
//
// A lane is a float32, or two bfloat16 that are neighbours along k.
#pragma once

#include "backends/cpu/simd/reading.hpp"

namespace fp8mm::cpu {
namespace {

template <class Isa, int kVectors, int kTileN, int kTileK>
struct Packed {
  static_assert(kTileK <= kPiece);
  using Floats = typename Isa::Floats;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kLanesPerStep = kStep / Isa::kCodesPerLane;
  static constexpr int kLineLanes = kCacheLine / sizeof(float), kLinesAhead = 12;
  // From one packed row of b to the next. The extra line spreads the rows over the cache's sets.
  static constexpr int kPitch = kTileK / Isa::kCodesPerLane + kLineLanes;

  static void pack_a(const InputRows& a, int depth, void* packed) {
    with_reader_of_a<Isa>(a, [=](auto read_step) {
      float* target = static_cast<float*>(packed);
      for (int k = 0; k < depth; k += kStep) {
        alignas(kCacheLine) float values[kLanes][kLanesPerStep];
#pragma GCC unroll 1
        for (int row = 0; row < kLanes; ++row) read_step(row, k, values[row]);
#pragma GCC unroll 1
        for (int lane = 0; lane < kLanesPerStep; lane += kLanes, target += kLanes * kLanes) {
          Floats square[kLanes];
          FP8MM_UNROLL
          for (int row = 0; row < kLanes; ++row) square[row] = load<Floats>(values[row] + lane);
          transpose(square);
          FP8MM_UNROLL
          for (int row = 0; row < kLanes; ++row) store(target + row * kLanes, square[row]);
        }
      }
    });
  }

  static void pack_b(const Codes& b, int depth, void* packed) {
    with_decoder<Isa>(b.type, [=](auto decoder) {
#pragma GCC unroll 1
      for (int row = 0; row < kTileN; ++row) {
        float* target = static_cast<float*>(packed) + row * kPitch;
        for (int k = 0; k < depth; k += kStep, target += kLanesPerStep) {
          prefetch_next(b, row, k);
          decode_step<Isa>(decoder, b.data + row * b.stride + k, target);
        }
      }
    });
  }

  template <int kUsed = kVectors>
  static void multiply(const Tile& tile) {
    if constexpr (kUsed > 1) {
      if (tile.rows < kUsed * kLanes) return multiply<kUsed - 1>(tile);
    }
    const int64_t depth = tile.depth / Isa::kCodesPerLane, sums_stride = tile.sums_stride;
    const float* a = static_cast<const float*>(tile.a);
    const float* b = static_cast<const float*>(tile.packed_b);
    float* const totals = tile.sums;
    Floats sums[kTileN][kUsed];
    FP8MM_UNROLL
    for (int i = 0; i < kTileN * kUsed; ++i) sums[i / kUsed][i % kUsed] = Floats{};
    FP8MM_UNROLL
    for (int col = 0; col < kTileN; ++col) {
      for (int row = 0; row < kUsed * kLanes; row += kLineLanes)
        __builtin_prefetch(totals + col * sums_stride + row, 1);
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      Floats values[kUsed];
      FP8MM_UNROLL
      for (int v = 0; v < kUsed; ++v) {
        const float* vector = a + (v * depth + k) * kLanes;
        values[v] = load<Floats>(vector);
        // a comes from L2, and when each load takes a whole line, the hardware's prefetcher doesn't run far
        // enough ahead.
        if constexpr (kLanes == kLineLanes) __builtin_prefetch(vector + kLinesAhead * kLineLanes);
      }
      FP8MM_UNROLL
      for (int col = 0; col < kTileN; ++col) {
        const Floats weight = splat<Floats>(b[col * kPitch + k]);
        FP8MM_UNROLL
        for (int v = 0; v < kUsed; ++v) sums[col][v] = Isa::multiply_add(values[v], weight, sums[col][v]);
      }
    }
    FP8MM_UNROLL
    for (int i = 0; i < kTileN * kUsed; ++i) {
      float* total = totals + i / kUsed * sums_stride + i % kUsed * kLanes;
      store(total, load<Floats>(total) + sums[i / kUsed][i % kUsed]);
    }
  }

  // `product` is for an instruction set that packs this way but has a multiply of its own.
  static constexpr GemmKernel kernel(const char* name, int block_m, Rates rates,
                                     void (*product)(const Tile&) = multiply<>) {
    return {.name = name,
            .tile_m = kVectors * kLanes,
            .tile_n = kTileN,
            .tile_k = kTileK,
            .step_m = kLanes,
            .block_m = block_m,
            .packed_bytes = sizeof(float) / Isa::kCodesPerLane,
            .rates = rates,
            .pack_a = pack_a,
            .pack_b = pack_b,
            .multiply = product};
  }
};

}  // namespace
}  // namespace fp8mm::cpu

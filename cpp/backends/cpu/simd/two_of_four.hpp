// The 2:4 format a vector at a time, with one group of four in each lane.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

template <class Isa>
struct TwoOfFour {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Bits = typename Isa::Bits;
  static constexpr int kLanes = Isa::kLanes;
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a lane's low byte must be its first");

  // The even or the odd lanes of x and then of y.
  template <int kOdd>
  struct Unzip {
    static constexpr int source(int lane, int) { return 2 * lane + kOdd; }
  };

  static FP8MM_INLINE Ints rank_of(Floats x) {
    const Ints magnitude = Ints(x) & 0x7FFFFFFF, infinity = splat<Ints>(int32_t{kFloatInfinity});
    return magnitude < infinity ? magnitude : infinity;
  }

  // keep_two of core/numerics.hpp. Returns the nibbles, and stores the kept values.
  static FP8MM_INLINE Ints keep_two(const float* values, float* kept) {
    Floats evens[2], odds[2];
    FP8MM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Floats x = load<Floats>(values + 2 * half * kLanes),
                   y = load<Floats>(values + (2 * half + 1) * kLanes);
      evens[half] = shuffle<Unzip<0>>(x, y), odds[half] = shuffle<Unzip<1>>(x, y);
    }
    const Floats x0 = shuffle<Unzip<0>>(evens[0], evens[1]), x1 = shuffle<Unzip<0>>(odds[0], odds[1]);
    const Floats x2 = shuffle<Unzip<1>>(evens[0], evens[1]), x3 = shuffle<Unzip<1>>(odds[0], odds[1]);
    const Ints r0 = rank_of(x0), r1 = rank_of(x1), r2 = rank_of(x2), r3 = rank_of(x3);
    // Each is -1 where the later element wins. An element is dropped if it loses twice.
    const Ints w10 = r1 > r0, w20 = r2 > r0, w30 = r3 > r0, w21 = r2 > r1, w31 = r3 > r1, w32 = r3 > r2;
    const Ints drop0 = w10 + w20 + w30 < -1, drop1 = w21 + w31 < w10;
    const Ints keep2 = w20 + w21 < w32, keep3 = w30 + w31 + w32 < -1;
    const Ints drop01 = drop0 & drop1, keep23 = keep2 | keep3;
    const Floats first = drop01 ? x2 : drop0 ? x1 : x0, second = keep3 ? x3 : keep2 ? x2 : x1;
    store(kept, shuffle<Zip<kLanes, 0>>(first, second));
    store(kept + kLanes, shuffle<Zip<kLanes, 1>>(first, second));
    return (1 - keep23 - keep3) * 4 - drop0 - drop01;
  }

  static void compress(float* values, int count, uint8_t* meta) {
    for (int i = 0; i < count; i += 2 * kStep) {
      int32_t nibbles[2 * kStep / 4];
      for (int j = 0; j < 2 * kStep; j += 4 * kLanes)
        store(nibbles + j / 4, keep_two(values + i + j, values + (i + j) / 2));
      for (int j = 0; j < kStep / 4; ++j)
        meta[i / 8 + j] = static_cast<uint8_t>(nibbles[2 * j] | nibbles[2 * j + 1] << 4);
    }
  }

  // A nibble only says how far to shift within a lane, so a corrupt one can't cause an access out of bounds.
  static void expand(const uint8_t* kept, const uint8_t* meta, int count, uint8_t* codes) {
    constexpr int kWordNibbles = 8;
    Bits lanes = {};
    FP8MM_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
    for (int group = 0; group < count / 4; group += kLanes) {
      const uint8_t* bytes = meta + group / 2;
      Bits words =
          splat<Bits>(kLanes < kWordNibbles ? uint32_t{load<uint16_t>(bytes)} : load<uint32_t>(bytes));
      if constexpr (kLanes > kWordNibbles)
        words = lanes < kWordNibbles ? words : splat<Bits>(load<uint32_t>(bytes + 4));
      const Bits nibbles = words >> lanes % kWordNibbles * 4, pairs = Isa::load_shorts(kept + 2 * group);
      store(codes + 4 * group, (pairs & 0xFF) << ((nibbles & 3) << 3) | (pairs >> 8)
                                                                            << ((nibbles & 12) << 1));
    }
  }
};

}  // namespace
}  // namespace fp8mm::cpu

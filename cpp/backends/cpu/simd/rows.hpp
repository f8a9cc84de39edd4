// core/numerics.hpp a vector at a time: the same roundings in the same order, without its branches.
#pragma once

#include "backends/cpu/simd/columns.hpp"
#include "backends/cpu/simd/layers.hpp"
#include "backends/cpu/simd/reading.hpp"
#include "backends/cpu/simd/two_of_four.hpp"
#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

template <class Isa>
struct Rows {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Bits = typename Isa::Bits;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int32_t kInfinity = kFloatInfinity, kExponentOne = 1 << kFloatMantissaBits;

  static FP8MM_INLINE Floats all(float value) { return splat<Floats>(value); }
  // As integers, magnitudes sort as their values do, with NaN above infinity.
  static FP8MM_INLINE Ints magnitude_of(Floats x) { return Ints(x) & 0x7FFFFFFF; }
  static FP8MM_INLINE Ints larger(Ints x, Ints y) { return x > y ? x : y; }
  static FP8MM_INLINE int32_t largest_lane(Ints x) {
    return fold(x, [](Ints y, Ints z) { return larger(y, z); });
  }
  static FP8MM_INLINE Bits round_off(Bits bits, int dropped) {
    return (bits + ((1u << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
  }

  static void widen(const void* source, fp8mm_type type, int count, float* values) {
    const uint8_t* bytes = static_cast<const uint8_t*>(source);
    if (type == FP8MM_FLOAT64) {
      return for_each_element(
          count, [=](int64_t i) { values[i] = static_cast<float>(load<double>(bytes + 8 * i)); });
    }
    with_float_reader<Isa>(type, [=](auto read) {
      for (int i = 0; i < count; i += kLanes) store(values + i, read(bytes, i));
    });
  }

  // Which NaN an operation returns depends on the CPU and on the order of its operands, so every NaN is
  // replaced by the same one.
  static FP8MM_INLINE Floats load_with_one_nan(const float* values) {
    const Floats x = load<Floats>(values);
    return x == x ? x : Floats(splat<Bits>(kFloatNan));
  }

  static void narrow(const float* values, int count, fp8mm_type type, void* target) {
    uint8_t* bytes = static_cast<uint8_t*>(target);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats x = load_with_one_nan(values + i);
      if (type == FP8MM_BFLOAT16) {
        Isa::store_shorts(bytes + 2 * i, round_off(Bits(x), 16));
      } else if (type == FP8MM_FLOAT16) {
        Isa::store_halves(bytes + 2 * i, x);
      } else if (type == FP8MM_FLOAT32) {
        store(bytes + 4 * i, x);
      } else {
        for (int lane = 0; lane < kLanes; ++lane) store(bytes + 8 * (i + lane), double{x[lane]});
      }
    }
  }

  static float amax(const float* values, int count) {
    // Adding one to the exponent overflows into the sign exactly for infinity and NaN, which then lose every
    // comparison.
    Ints largest = splat<Ints>(kExponentOne);
    for (int i = 0; i < count; i += kLanes) {
      largest = larger(largest, Ints(Bits(magnitude_of(load<Floats>(values + i))) + kExponentOne));
    }
    return __builtin_bit_cast(float, largest_lane(largest) - kExponentOne);
  }

  template <int kMantissaBits, bool kFnuz>
  static void encode_as(const float* values, int count, float scale, const Format& format, uint8_t* codes,
                        Upcoming upcoming) {
    constexpr int kDropped = kFloatMantissaBits - kMantissaBits;
    const Ints largest = Ints(all(format.largest));
    const int32_t smallest_normal = (kFloatBias + 1 - format.bias) * kExponentOne;
    // The anchor is 2^kDropped times a value's power of two. In a sum with it, float32's last place is the
    // format's, so an addition does the rounding and leaves the significand in the low bits. The anchor's own
    // low bits cancel the exponents' biases.
    const int32_t to_anchor = kDropped * kExponentOne + (-(smallest_normal >> kDropped) & 0x7F);
    Ints peak = {};
    for (int step = 0; step < count; step += kStep) {
      for (int line = 0; line < upcoming.element_bytes; ++line) {
        prefetch(upcoming.address + step * upcoming.element_bytes + line * kCacheLine);
      }
      for (int i = step; i < step + kStep; i += 4 * kLanes) {
        Ints quotients[4], magnitudes[4];
        FP8MM_UNROLL
        for (int v = 0; v < 4; ++v) {
          quotients[v] = Ints(load<Floats>(values + i + v * kLanes) / scale);
          const Ints unbounded = magnitude_of(Floats(quotients[v])),
                     bounded = unbounded < largest ? unbounded : largest;
          const Ints power = larger(bounded & kInfinity, splat<Ints>(smallest_normal));
          magnitudes[v] = (Ints(Floats(bounded) + Floats(power + to_anchor)) + (power >> kDropped)) & 0x7F;
          peak = larger(peak, unbounded);
        }
        const auto magnitude = Isa::saturate_to_bytes(magnitudes);
        auto sign = Isa::saturate_to_bytes(quotients) & INT8_MIN;
        if constexpr (kFnuz) sign &= magnitude != 0;
        store(codes + i, magnitude | sign);
      }
    }
    if (largest_lane(peak) < kInfinity) return;
    for (int i = 0; i < count; ++i) {
      if (!__builtin_isfinite(values[i]) || __builtin_isnan(values[i] / scale))
        codes[i] = kFnuz ? 0x80 : 0x7F;
    }
  }

  static void encode(const float* values, int count, float scale, const Format& format, uint8_t* codes,
                     Upcoming upcoming) {
    const auto encoder = format.mantissa_bits == 3 ? (format.fnuz ? encode_as<3, true> : encode_as<3, false>)
                                                   : (format.fnuz ? encode_as<2, true> : encode_as<2, false>);
    encoder(values, count, scale, format, codes, upcoming);
  }

  static void decode(const uint8_t* codes, fp8mm_type type, int count, float scale, float* values) {
    with_decoder<Isa>(type, [=](auto decoder) {
      for (int i = 0; i < count; i += kStep) decode_step<Isa>(decoder, codes + i, values + i);
    });
    for (int i = 0; i < count; i += kLanes) store(values + i, load<Floats>(values + i) * scale);
  }

  template <class Value>
  static FP8MM_INLINE void add_scaled_rows(const ScaledTile& given, int row) {
    const ScaledTile tile = given;  // A copy that the stores below can't alias.
    const Value a_scale = load<Value>(tile.a_scales + row);
    for (int col = 0; col < tile.cols; ++col) {
      float* const partial = tile.partial + col * tile.partial_stride + row;
      float* const sums = tile.sums + col * tile.sums_stride + row;
      store(sums, load<Value>(sums) + load<Value>(partial) * a_scale * tile.b_scales[col]);
      store(partial, Value{});
    }
  }

  static void add_scaled(const ScaledTile& tile) {
    int row = 0;
    for (; row + kLanes <= tile.rows; row += kLanes) add_scaled_rows<Floats>(tile, row);
    for (; row < tile.rows; ++row) add_scaled_rows<float>(tile, row);
  }

  static constexpr RowKernels kernels() {
    return {widen,
            narrow,
            Layers::finish,
            Layers::swiglu_gradient,
            Layers::normalize,
            Layers::sum_squares,
            Layers::add_weighted,
            amax,
            encode,
            decode,
            Layers::scale_sums,
            add_scaled,
            add_columns<Isa>,
            TwoOfFour<Isa>::compress,
            TwoOfFour<Isa>::expand};
  }
};

}  // namespace
}  // namespace fp8mm::cpu

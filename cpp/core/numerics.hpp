// The scalar definition of the FP8 formats and of quantising, compiled for the host and for GPUs alike, so
// that every back end writes the same bytes. Vectorised code must agree with it bit for bit. No product here
// feeds a sum except through fmaf, so a compiler's contraction can't change a result.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/types.hpp"

namespace fp8mm {

FP8MM_HOST_DEVICE FP8MM_INLINE uint32_t to_bits(float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

FP8MM_HOST_DEVICE FP8MM_INLINE float from_bits(uint32_t bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

inline constexpr uint32_t kFloatInfinity = 0x7F800000;
inline constexpr uint32_t kFloatNan = 0x7FC00000;
inline constexpr int kFloatMantissaBits = 23;
inline constexpr int kFloatBias = 127;

FP8MM_HOST_DEVICE inline bool is_finite(float value) {
  return (to_bits(value) & kFloatInfinity) != kFloatInfinity;
}

// For exponents from -126 to 127.
FP8MM_HOST_DEVICE inline float power_of_two(int exponent) {
  return from_bits(static_cast<uint32_t>(exponent + kFloatBias) << kFloatMantissaBits);
}

FP8MM_HOST_DEVICE inline float decode_e8m0(uint32_t code) {
  constexpr uint32_t kSmallest = 1u << (kFloatMantissaBits - 1), kNanCode = 0xFF;  // 2^-127 is subnormal.
  return from_bits(code == 0 ? kSmallest : code == kNanCode ? kFloatNan : code << kFloatMantissaBits);
}

struct Format {
  int mantissa_bits;
  int bias;
  float largest;
  bool fnuz;  // 0x80 is the only NaN, and there is no negative zero.

  FP8MM_HOST_DEVICE constexpr uint8_t nan() const { return fnuz ? 0x80 : 0x7F; }
};

FP8MM_HOST_DEVICE constexpr Format format_of(fp8mm_type type) {
  switch (type) {
    case FP8MM_E4M3:
      return {3, 7, 448.0f, false};
    case FP8MM_E5M2:
      return {2, 15, 57344.0f, false};
    case FP8MM_E4M3FNUZ:
      return {3, 8, 240.0f, true};
    default:
      return {2, 16, 57344.0f, true};
  }
}

FP8MM_HOST_DEVICE inline float decode(uint8_t code, fp8mm_type type) {
  const Format format = format_of(type);
  const int magnitude = code & 0x7F;
  if (format.fnuz && code == 0x80) return from_bits(kFloatNan);
  const int exponent = magnitude >> format.mantissa_bits;
  const int one = 1 << format.mantissa_bits;
  const int significand = exponent ? one + (magnitude & (one - 1)) : magnitude;
  float value = static_cast<float>(significand) *
                power_of_two((exponent ? exponent : 1) - format.bias - format.mantissa_bits);
  if (value > format.largest) {
    constexpr int kE5m2Infinity = 0x7C;
    value = from_bits(type == FP8MM_E5M2 && magnitude == kE5m2Infinity ? kFloatInfinity : kFloatNan);
  }
  return code & 0x80 ? -value : value;
}

// Rounds to nearest even. Infinity saturates like any other large value.
FP8MM_HOST_DEVICE inline uint8_t encode(float value, const Format& format) {
  if (value != value) return format.nan();
  const float magnitude = fminf(fabsf(value), format.largest);
  const int dropped = kFloatMantissaBits - format.mantissa_bits;
  uint32_t code;
  if (magnitude < power_of_two(1 - format.bias)) {
    // In a sum with `anchor`, float32's last place is the format's smallest step, so the addition does the
    // rounding.
    const float anchor = power_of_two(1 - format.bias + dropped);
    code = to_bits(magnitude + anchor) - to_bits(anchor);
  } else {
    const uint32_t bits =
        to_bits(magnitude) - (static_cast<uint32_t>(kFloatBias - format.bias) << kFloatMantissaBits);
    code = (bits + (1u << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped;
  }
  const uint32_t sign = format.fnuz && code == 0 ? 0 : (to_bits(value) >> 24) & 0x80;
  return static_cast<uint8_t>(sign | code);
}

// The scale never falls as amax grows, so the largest scale of a block's parts is the block's scale.
FP8MM_HOST_DEVICE inline float scale_for(float amax, float amax_limit, bool round_up, const Format& format) {
  const float scale = fmaxf(fminf(amax, amax_limit) / format.largest, power_of_two(1 - kFloatBias));
  constexpr uint32_t kMantissa = (1u << kFloatMantissaBits) - 1;
  return round_up ? from_bits((to_bits(scale) + kMantissa) & ~kMantissa) : scale;
}

FP8MM_HOST_DEVICE inline uint8_t quantize_value(float value, float scale, const Format& format) {
  return is_finite(value) ? encode(value / scale, format) : format.nan();
}

// The key by which sparsifying compares values: as integers, magnitudes sort as their values do. NaN ties
// with infinity.
FP8MM_HOST_DEVICE inline uint32_t keeping_rank(float value) {
  const uint32_t magnitude = to_bits(value) & 0x7FFFFFFF;
  return magnitude < kFloatInfinity ? magnitude : kFloatInfinity;
}

inline constexpr int kPaddingNibble = 0x4;  // The metadata of four zeros.

// The nibble i0 | i1 << 2 of the two largest magnitudes, with i0 < i1. Ties go to the lower index.
FP8MM_HOST_DEVICE inline int keep_two(float x0, float x1, float x2, float x3) {
  const uint32_t r0 = keeping_rank(x0), r1 = keeping_rank(x1), r2 = keeping_rank(x2), r3 = keeping_rank(x3);
  // An element stays if it beats two others.
  const bool keep0 = (r0 >= r1) + (r0 >= r2) + (r0 >= r3) >= 2;
  const bool keep1 = (r1 > r0) + (r1 >= r2) + (r1 >= r3) >= 2;
  const bool keep2 = (r2 > r0) + (r2 > r1) + (r2 >= r3) >= 2;
  const bool keep3 = (r3 > r0) + (r3 > r1) + (r3 > r2) >= 2;
  return (keep0 ? 0 : keep1 ? 1 : 2) | (keep3 ? 3 : keep2 ? 2 : 1) << 2;
}

}  // namespace fp8mm

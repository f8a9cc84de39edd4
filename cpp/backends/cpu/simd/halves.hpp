// Decoding for instruction sets that convert float16 in hardware: a few integer operations turn a code into
// the float16 of its value over a power of two. Subnormals, infinities and NaN all come out right.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

// A code's value is this many times its float16: 2^(float16's bias - the format's). For e5m2fnuz, to_halves()
// does the halving itself.
template <fp8mm_type kType>
constexpr float kHalfGain = kType == FP8MM_E4M3       ? 256
                            : kType == FP8MM_E4M3FNUZ ? 128
                                                      : 1;

// Each 16-bit lane of `codes` is a sign-extended code.
template <fp8mm_type kType, class Shorts>
FP8MM_INLINE Shorts to_halves(Shorts codes) {
  constexpr int16_t kSign = INT16_MIN, kTopExponentBit = 0x4000, kLowExponentBit = 0x400;
  if constexpr (kType == FP8MM_E5M2) {
    return codes << 8;
  } else if constexpr (kType == FP8MM_E4M3) {
    // The shift leaves a copy of the sign in the top exponent bit. Adding one to the code flips that bit only
    // for NaN, whose other bits are all ones, so the exclusive or sets it for NaN and clears it otherwise.
    const Shorts shifted = codes << 7;
    return shifted ^ ((shifted + (1 << 7)) & kTopExponentBit);
  } else if constexpr (kType == FP8MM_E4M3FNUZ) {
    return ((codes << 7) & ~kTopExponentBit) | (codes == -128);
  } else {
    // The largest exponent is finite here but not in float16, so the value is halved: a normal one by its
    // exponent, a subnormal one by a shift.
    const Shorts shifted = codes << 8, magnitude = shifted & INT16_MAX;
    const Shorts normal = magnitude - kLowExponentBit, subnormal = magnitude >> 1;
    return (normal > subnormal ? normal : subnormal) | (shifted & kSign) | (codes == -128);
  }
}

}  // namespace
}  // namespace fp8mm::cpu

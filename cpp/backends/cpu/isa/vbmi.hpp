// Decoding with AVX-512 VBMI: two byte permutes look up the two bytes of 64 codes' values in bfloat16.
#pragma once

#include <immintrin.h>

#include "backends/cpu/code_table.hpp"
#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

// The masked forms with every lane set are the plain instructions; GCC 12 warns wrongly about the plain
// forms.
constexpr __mmask16 kAll = 0xFFFF;

struct Avx512Lanes : Vectors<16> {
  static FP8MM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static FP8MM_INLINE __m256i load_256(const void* source) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(source));
  }

  static FP8MM_INLINE Bits load_shorts(const void* source) {
    return Bits(_mm512_maskz_cvtepu16_epi32(kAll, load_256(source)));
  }
  static FP8MM_INLINE Floats load_halves(const void* source) {
    return _mm512_maskz_cvtph_ps(kAll, load_256(source));
  }
};

// Decodes to pairs of bfloat16. It reorders each 64 codes, which does no harm to a sum when a and b both go
// through it: of every 16 codes, the first 8 go to the first vector and the rest to the second.
struct Bfloat16Pairs : Avx512Lanes {
  static constexpr int kCodesPerLane = 2;

  // The high halves of lanes 0 to 7 of x and of y, and then those of their lanes 8 to 15.
  struct HighHalves {
    static constexpr int source(int half, int halves) {
      return half / 8 % 2 * halves + 2 * (half / 16 * 8 + half % 8) + 1;
    }
  };

  // Stores one bfloat16 part of 64 floats, in the decoder's order. Infinity and NaN have only a first part.
  static FP8MM_INLINE void store_part(Floats (&values)[4], int part, float* lanes) {
    typedef int16_t Shorts __attribute__((vector_size(sizeof(Floats))));
    for (int earlier = 0; earlier < part; ++earlier) {
      FP8MM_UNROLL
      for (Floats& value : values) {
        const Floats rest = value - Floats(Bits(value) & 0xFFFF0000);
        value = rest == rest ? rest : Floats{};
      }
    }
    const __m512i first = __m512i(shuffle<HighHalves>(Shorts(values[0]), Shorts(values[1])));
    const __m512i second = __m512i(shuffle<HighHalves>(Shorts(values[2]), Shorts(values[3])));
    store(lanes, shuffle<Alternate<4, 0>>(first, second));
    store(lanes + kLanes, shuffle<Alternate<4, 1>>(first, second));
  }

  template <fp8mm_type kType>
  class Decoder {
   public:
    static constexpr int kVectors = 2;
    static constexpr float kGain = 1;

    FP8MM_INLINE void operator()(const uint8_t* codes, Floats (&pairs)[kVectors]) const {
      look_up(_mm512_loadu_si512(codes), pairs);
    }

    FP8MM_INLINE void look_up(__m512i codes, Floats (&pairs)[kVectors]) const {
      const __m512i sign = _mm512_set1_epi8(INT8_MIN);
      __m512i high = _mm512_permutex2var_epi8(high_[0], codes, high_[1]) | (codes & sign);
      __m512i low = _mm512_permutex2var_epi8(low_[0], codes, low_[1]);
      if constexpr (kType == FP8MM_E4M3FNUZ || kType == FP8MM_E5M2FNUZ) {
        const __mmask64 nan = _mm512_cmpeq_epi8_mask(codes, sign);
        high = _mm512_mask_mov_epi8(high, nan, _mm512_set1_epi8(-1));
        low = _mm512_mask_mov_epi8(low, nan, _mm512_set1_epi8(-1));
      }
      pairs[0] = Floats(_mm512_unpacklo_epi8(low, high));
      pairs[1] = Floats(_mm512_unpackhi_epi8(low, high));
    }

   private:
    static constexpr const CodeTable* kTable = kCodeTables + (kType - FP8MM_E4M3);
    const __m512i high_[2] = {_mm512_loadu_si512(kTable->high), _mm512_loadu_si512(kTable->high + 64)};
    const __m512i low_[2] = {_mm512_loadu_si512(kTable->low), _mm512_loadu_si512(kTable->low + 64)};
  };
};

}  // namespace
}  // namespace fp8mm::cpu

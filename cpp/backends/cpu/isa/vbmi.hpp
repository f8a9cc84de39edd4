// Decoding with AVX-512 VBMI: two byte permutes look up the two bytes of 64 codes' values in bfloat16.
#pragma once

#include <immintrin.h>

#include "backends/cpu/code_table.hpp"
#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

// Decodes to pairs of bfloat16. It reorders each 64 codes, which does no harm to a sum when a and b both go
// through it: of every 16 codes, the first 8 go to the first vector and the rest to the second.
struct Bfloat16Pairs : Vectors<16> {
  static constexpr int kCodesPerLane = 2;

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

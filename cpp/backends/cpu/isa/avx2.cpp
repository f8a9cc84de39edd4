// AVX2 with FMA and F16C: Haswell, Zen and later. The packed tile keeps sums in 12 of the 16 registers.
#include <immintrin.h>

#include "backends/cpu/simd/halves.hpp"
#include "backends/cpu/simd/packed.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/stream.hpp"

namespace fp8mm::cpu {
namespace {

struct Avx2 : Vectors<8> {
  typedef int16_t Shorts __attribute__((vector_size(32)));

  static FP8MM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static FP8MM_INLINE __m128i load_128(const void* source) {
    return _mm_loadu_si128(static_cast<const __m128i*>(source));
  }

  static FP8MM_INLINE Bits load_shorts(const void* source) {
    return Bits(_mm256_cvtepu16_epi32(load_128(source)));
  }
  static FP8MM_INLINE Floats load_halves(const void* source) { return _mm256_cvtph_ps(load_128(source)); }
  static FP8MM_INLINE void store_shorts(void* target, Bits x) {
    store(target,
          _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1)));
  }
  static FP8MM_INLINE void store_halves(void* target, Floats x) {
    store(target, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
  static FP8MM_INLINE Bytes saturate_to_bytes(const Ints (&x)[4]) {
    const Ints packed = Ints(_mm256_packs_epi16(_mm256_packs_epi32(__m256i(x[0]), __m256i(x[1])),
                                                _mm256_packs_epi32(__m256i(x[2]), __m256i(x[3]))));
    return Bytes(shuffle<AfterPacking>(packed, packed));
  }

  template <fp8mm_type kType>
  struct Decoder {
    static constexpr int kVectors = 2;
    static constexpr float kGain = kHalfGain<kType>;

    FP8MM_INLINE void operator()(const uint8_t* codes, Floats (&values)[kVectors]) const {
      const __m256i halves = __m256i(to_halves<kType>(Shorts(_mm256_cvtepi8_epi16(load_128(codes)))));
      values[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
      values[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    }
  };
};

}  // namespace

constinit const RowKernels kAvx2Rows = Rows<Avx2>::kernels();
constinit const GemmKernel kAvx2Stream = Stream<Avx2, 8>::kernel("avx2_stream", {12, 3.1, 6.4});
constinit const GemmKernel kAvx2Packed = Packed<Avx2, 2, 6, 256>::kernel("avx2_packed", 256, {17, 2.1, 3.4});

}  // namespace fp8mm::cpu

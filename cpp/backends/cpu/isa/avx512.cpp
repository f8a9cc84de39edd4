// AVX-512 with VBMI: Ice Lake, Zen 4 and later. The packed tile keeps sums in 24 of the 32 registers.
#include "backends/cpu/isa/vbmi.hpp"
#include "backends/cpu/simd/packed.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/stream.hpp"

namespace fp8mm::cpu {
namespace {

// Where each code must lie so that, after the look-up and the split into even and odd, the values are in
// order.
struct InOrder {
  static constexpr int source(int byte, int) {
    return byte / 8 % 2 * 32 + byte % 2 * 16 + byte / 16 * 4 + byte % 8 / 2;
  }
};

template <fp8mm_type kType, bool kInOrder>
struct FloatDecoder : Vectors<16> {
  static constexpr int kVectors = 4;
  static constexpr float kGain = 1;
  Bfloat16Pairs::Decoder<kType> pairs_decoder;

  FP8MM_INLINE void operator()(const uint8_t* codes, Floats (&values)[kVectors]) const {
    const auto bytes = load<Bytes>(codes);
    Floats pairs[2];
    pairs_decoder.look_up(__m512i(kInOrder ? shuffle<InOrder>(bytes, bytes) : bytes), pairs);
    FP8MM_UNROLL
    for (int v = 0; v < 2; ++v) {
      values[2 * v] = Floats(Bits(pairs[v]) << 16);
      values[2 * v + 1] = Floats(Bits(pairs[v]) & 0xFFFF0000);
    }
  }
};

struct Avx512 : Avx512Lanes {
  static FP8MM_INLINE void store_shorts(void* target, Bits x) {
    store(target, _mm512_maskz_cvtepi32_epi16(kAll, __m512i(x)));
  }
  static FP8MM_INLINE Bytes saturate_to_bytes(const Ints (&x)[4]) {
    const Ints packed = Ints(_mm512_packs_epi16(_mm512_packs_epi32(__m512i(x[0]), __m512i(x[1])),
                                                _mm512_packs_epi32(__m512i(x[2]), __m512i(x[3]))));
    return Bytes(shuffle<AfterPacking>(packed, packed));
  }
  static FP8MM_INLINE void store_halves(void* target, Floats x) {
    store(target, _mm512_maskz_cvtps_ph(kAll, x, _MM_FROUND_TO_NEAREST_INT));
  }

  template <fp8mm_type kType>
  using Decoder = FloatDecoder<kType, true>;
};

// The stream kernel decodes b without the shuffle that keeps its order, and instead reorders a, which is far
// smaller, to match.
struct Unordered : Avx512Lanes {
  template <fp8mm_type kType>
  using Decoder = FloatDecoder<kType, false>;
};

void pack_unordered(const InputRows& a, int depth, void* packed) {
  Stream<Avx512, 16>::pack_a(a, depth, packed);
  for (float *values = static_cast<float*>(packed), *end = values + depth; values < end; values += kStep) {
    float ordered[kStep];
    __builtin_memcpy(ordered, values, sizeof ordered);
#pragma GCC unroll 64
    for (int code = 0; code < kStep; ++code) values[InOrder::source(code, kStep)] = ordered[code];
  }
}

}  // namespace

constinit const RowKernels kAvx512Rows = Rows<Avx512>::kernels();
// These rates were measured on Emerald Rapids.
constinit const GemmKernel kAvx512Stream =
    Stream<Unordered, 16>::kernel("avx512_stream", {58, 10, 18}, pack_unordered);
constinit const GemmKernel kAvx512Packed =
    Packed<Avx512, 2, 12, 256>::kernel("avx512_packed", 512, {70, 6, 16});

}  // namespace fp8mm::cpu

// Any CPU: four lanes of whatever the compiler's default target has, and decoding by table.
#include "backends/cpu/code_table.hpp"
#include "backends/cpu/simd/packed.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/stream.hpp"

namespace fp8mm::cpu {
namespace {

struct Portable : Vectors<4> {
  typedef uint16_t Shorts __attribute__((vector_size(2 * kLanes)));

  static constexpr int kHalfDropped = kFloatMantissaBits - 10;
  static constexpr int32_t kHalfRebias = (kFloatBias - 15) << kFloatMantissaBits;
  static constexpr uint32_t kHalfSign = 0x8000, kHalfInfinity = 0x7C00, kHalfNan = 0x7E00,
                            kHalfNormal = 0x400;

  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

  static Bits load_shorts(const void* source) { return __builtin_convertvector(load<Shorts>(source), Bits); }
  static void store_shorts(void* target, Bits x) { store(target, __builtin_convertvector(x, Shorts)); }

  // The narrower half of each lane of x, then of y.
  struct LowHalves {
    static constexpr int source(int lane, int) { return 2 * lane + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__); }
  };

  static FP8MM_INLINE Bytes saturate_to_bytes(const Ints (&x)[4]) {
    typedef int16_t Words __attribute__((vector_size(sizeof(Ints))));
    Words words[4];
    for (int v = 0; v < 4; ++v) {
      const Ints raised = x[v] > INT8_MIN ? x[v] : INT8_MIN;
      words[v] = Words(raised < INT8_MAX ? raised : INT8_MAX);
    }
    return shuffle<LowHalves>(Bytes(shuffle<LowHalves>(words[0], words[1])),
                              Bytes(shuffle<LowHalves>(words[2], words[3])));
  }

  static Floats load_halves(const void* source) {
    const Bits half = load_shorts(source), magnitude = half & ~kHalfSign;
    const Bits subnormal = Bits(__builtin_convertvector(Ints(magnitude), Floats) * 0x1p-24f);
    const Bits normal = (magnitude << kHalfDropped) + kHalfRebias;
    const Bits value = magnitude < kHalfNormal     ? subnormal
                       : magnitude < kHalfInfinity ? normal
                                                   : normal | kFloatInfinity;
    return Floats(value | (half & kHalfSign) << 16);
  }

  static void store_halves(void* target, Floats x) {
    const Floats magnitude = Floats(Rows<Portable>::magnitude_of(x));
    // In a sum with 0.5, float32's last place is float16's smallest step, so the addition does the rounding.
    const Bits subnormal = Bits(magnitude + 0.5f) - Bits(splat<Floats>(0.5f));
    const Bits normal = Rows<Portable>::round_off(Bits(magnitude) - kHalfRebias, kHalfDropped);
    const Bits beyond = x == x ? splat<Bits>(kHalfInfinity) : splat<Bits>(kHalfNan);
    const Bits half = magnitude < 0x1p-14f ? subnormal : magnitude < 0x1p16f ? normal : beyond;
    store_shorts(target, half | (Bits(x) >> 16 & kHalfSign));
  }

  template <fp8mm_type kType>
  struct Decoder {
    static constexpr int kVectors = 1;
    static constexpr float kGain = 1;

    FP8MM_INLINE void operator()(const uint8_t* codes, Floats (&values)[kVectors]) const {
      const float* table = kCodeTables[kType - FP8MM_E4M3].values;
      values[0] = Floats{table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]};
    }
  };
};

}  // namespace

constinit const RowKernels kPortableRows = Rows<Portable>::kernels();
constinit const GemmKernel kPortableStream = Stream<Portable, 8>::kernel("portable_stream", {11, 2.1, 2.7});
constinit const GemmKernel kPortablePacked =
    Packed<Portable, 3, 3, 256>::kernel("portable_packed", 192, {10, 1.4, 2});

}  // namespace fp8mm::cpu

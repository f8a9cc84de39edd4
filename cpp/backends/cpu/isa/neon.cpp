// NEON, which every 64-bit Arm CPU has. The packed tile keeps sums in 24 of the 32 registers.
#include <arm_neon.h>

#include "backends/cpu/simd/halves.hpp"
#include "backends/cpu/simd/packed.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/simd/stream.hpp"

namespace fp8mm::cpu {
namespace {

struct Neon : Vectors<4> {
  typedef int16_t Shorts __attribute__((vector_size(16)));

  static FP8MM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
  }

  static FP8MM_INLINE Bits load_shorts(const void* source) {
    return Bits(vmovl_u16(load<uint16x4_t>(source)));
  }
  static FP8MM_INLINE Floats load_halves(const void* source) {
    return Floats(vcvt_f32_f16(load<float16x4_t>(source)));
  }
  static FP8MM_INLINE void store_shorts(void* target, Bits x) { store(target, vmovn_u32(uint32x4_t(x))); }
  static FP8MM_INLINE void store_halves(void* target, Floats x) {
    store(target, vcvt_f16_f32(float32x4_t(x)));
  }
  static FP8MM_INLINE Bytes saturate_to_bytes(const Ints (&x)[4]) {
    const int16x8_t first = vqmovn_high_s32(vqmovn_s32(int32x4_t(x[0])), int32x4_t(x[1]));
    const int16x8_t second = vqmovn_high_s32(vqmovn_s32(int32x4_t(x[2])), int32x4_t(x[3]));
    return Bytes(vqmovn_high_s16(vqmovn_s16(first), second));
  }

  template <fp8mm_type kType>
  struct Decoder {
    static constexpr int kVectors = 2;
    static constexpr float kGain = kHalfGain<kType>;

    FP8MM_INLINE void operator()(const uint8_t* codes, Floats (&values)[kVectors]) const {
      const float16x8_t halves = float16x8_t(to_halves<kType>(Shorts(vmovl_s8(load<int8x8_t>(codes)))));
      values[0] = Floats(vcvt_f32_f16(vget_low_f16(halves)));
      values[1] = Floats(vcvt_high_f32_f16(halves));
    }
  };
};

}  // namespace

constinit const RowKernels kNeonRows = Rows<Neon>::kernels();
// These rates are counted from the instructions, for four vector pipes at 3 GHz, and not measured.
constinit const GemmKernel kNeonStream = Stream<Neon, 16>::kernel("neon_stream", {40, 8, 12});
constinit const GemmKernel kNeonPacked = Packed<Neon, 4, 6, 256>::kernel("neon_packed", 256, {44, 4, 8});

}  // namespace fp8mm::cpu

// AVX-512 BF16: one instruction adds two exact products to each float32 sum. It flushes subnormals, but no
// FP8 value, product or sum of products is subnormal in float32, and gains (rows_of_a.hpp) keep a float a far
// from that range.
#include "backends/cpu/isa/vbmi.hpp"
#include "backends/cpu/simd/packed.hpp"
#include "backends/cpu/simd/stream.hpp"

namespace fp8mm::cpu {
namespace {

struct Avx512Bf16 : Bfloat16Pairs {
  static FP8MM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm512_dpbf16_ps(c, __m512bh(a), __m512bh(b));
  }
};

}  // namespace

// These rates were measured on Zen 4, where this instruction does twice as many products as float32's.
constinit const GemmKernel kAvx512Bf16Stream =
    Stream<Avx512Bf16, 16, Avx512Lanes>::kernel("avx512_bf16_stream", {130, 17, 30});
constinit const GemmKernel kAvx512Bf16Packed =
    Packed<Avx512Bf16, 2, 12, 512>::kernel("avx512_bf16_packed", 512, {105, 10, 8});

}  // namespace fp8mm::cpu

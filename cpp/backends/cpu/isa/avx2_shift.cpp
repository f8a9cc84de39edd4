// A streaming kernel for e4m3 weights that never converts: shifts and masks put a code's bits straight into a
// float32, which is then its value times 2^-120. Subnormal codes become subnormal floats. AMD's CPUs multiply
// those at nearly full speed and Intel's don't, so only AMD's are offered this kernel.
#include <immintrin.h>

#include "backends/cpu/simd/stream.hpp"

namespace fp8mm::cpu {
namespace {

constexpr int kGroup = 16;  // The codes that are decoded together.
// With a multiplied by this, every product of codes is a normal float32 and no sum overflows.
constexpr float kGainOfA = 0x1p100f;
static_assert(kGainOfA * (1 << kExponentOfA) < 0x1p127f);

struct Lanes : Vectors<8> {
  static FP8MM_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
};

using Base = Stream<Lanes, 8>;

class ShiftDecoder {
 public:
  static constexpr int kVectors = 2;
  static constexpr float kGain = 0x1p120f / kGainOfA;

  FP8MM_INLINE void operator()(const uint8_t* codes, Lanes::Floats (&values)[kVectors]) {
    const __m256i twice = _mm256_broadcastsi128_si256(load<__m128i>(codes));
    const __m128i once = _mm256_castsi256_si128(twice);
    largest_ = _mm_max_epu8(largest_, _mm_add_epi8(once, once));
    // The multiply takes the even codes in the first half and the odd ones in the second, extends their signs
    // and shifts them by four. The mask leaves one copy of the sign, and so the top half of a float32.
    const __m256i select = _mm256_set_m128i(_mm_set1_epi16(16 << 8), _mm_set1_epi16(16));
    const Lanes::Bits pairs = Lanes::Bits(_mm256_maddubs_epi16(select, twice));
    values[0] = Lanes::Floats((pairs << 16) & kKeep);
    values[1] = Lanes::Floats(pairs & kKeep);
  }

  // NaN decodes as 480, and is put right afterwards.
  bool saw_nan() const { return _mm_movemask_epi8(_mm_cmpeq_epi8(largest_, _mm_set1_epi8(-2))) != 0; }

 private:
  static constexpr uint32_t kKeep = 0x87F00000;
  __m128i largest_ = {};  // The largest code seen, shifted left to lose its sign.
};

// Which code of a group each lane of the decoder's first or second vector comes from.
template <int kVector>
struct DecodedOrder {
  static constexpr int source(int lane, int) { return lane % 4 * 4 + lane / 4 + 2 * kVector; }
};

void pack_a(const InputRows& a, int depth, void* packed) {
  kAvx2Stream.pack_a(a, depth, packed);
  float* const values = static_cast<float*>(packed);
  for (int k = 0; k < depth; k += kGroup) {
    const auto first = load<Lanes::Floats>(values + k) * kGainOfA;
    const auto second = load<Lanes::Floats>(values + k + Lanes::kLanes) * kGainOfA;
    store(values + k, shuffle<DecodedOrder<0>>(first, second));
    store(values + k + Lanes::kLanes, shuffle<DecodedOrder<1>>(first, second));
  }
}

template <class... Scales>
void multiply(const Tile& tile, const Scales&... scales) {
  ShiftDecoder decoder;
  Base::multiply_with(tile, decoder, scales...);
  if (!decoder.saw_nan()) return;
  for (int col = 0; col < Base::kTileN; ++col) {
    bool nan = false;
    for (int k = 0; k < tile.depth; ++k) nan |= (tile.b.data[col * tile.b.stride + k] & 0x7F) == 0x7F;
    for (int row = 0; nan && row < tile.rows; ++row)
      tile.sums[col * tile.sums_stride + row] = __builtin_nanf("");
  }
}

}  // namespace

constinit const GemmKernel kAvx2ShiftStream = [] {
  GemmKernel kernel =
      Base::kernel("avx2_shift_stream", {14.7, 2.5, 10}, pack_a, multiply<>, multiply<RunScales>);
  kernel.needs_e4m3_b = true;
  kernel.bounds_a = true;
  return kernel;
}();

}  // namespace fp8mm::cpu

// Reading, writing and decoding FP8 codes, four to a word with the first in the low byte. The loops for
// awkward layouts stay rolled: every user's driver compiles this, in a time that grows with the places that
// touch memory.
#pragma once

#include "backends/sycl/elements.hpp"

namespace fp8mm::intel {

inline constexpr int kWordCodes = 4;

// Registers that one instruction can move to or from memory that is aligned to their size.
template <int Count>
struct alignas(Count * sizeof(uint32_t)) Words {
  uint32_t at[Count];
};

template <class T>
bool is_aligned_for(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % alignof(T) == 0;
}

// Zeros stand for the codes from `count` on, which are not read.
template <int Count>
Words<Count> load_words(const uint8_t* codes, int64_t stride, int count) {
  if (count >= Count * kWordCodes && stride == 1 && is_aligned_for<Words<Count>>(codes))
    return *reinterpret_cast<const Words<Count>*>(codes);
  Words<Count> words = {};
#pragma nounroll
  for (int i = Count * kWordCodes - 1; i >= 0; --i) {
#pragma unroll
    for (int j = Count - 1; j > 0; --j) words.at[j] = words.at[j] << 8 | words.at[j - 1] >> 24;
    words.at[0] = words.at[0] << 8 | (i < count ? codes[i * stride] : 0);
  }
  return words;
}

inline void store_word(uint32_t word, uint8_t* codes, int64_t stride, int count) {
  if (count >= kWordCodes && stride == 1 && is_aligned_for<uint32_t>(codes)) {
    *reinterpret_cast<uint32_t*>(codes) = word;
  } else {
#pragma nounroll
    for (int i = 0; i < kWordCodes; ++i) {
      if (i < count) codes[i * stride] = word >> 8 * i;
    }
  }
}

// A row's codes from `col` on, with zeros after the first `count`, which may be negative. With `meta` the
// matrix is 2:4, and `col` must be a multiple of the number of codes.
template <int Count>
Words<Count> load_codes(const Matrix& matrix, const Matrix& meta, int64_t row, uint32_t col, int count) {
  if (!meta.type) return load_words<Count>(element<uint8_t>(matrix, row, col), matrix.col_stride, count);
  Words<Count> words = {};
  if (count <= 0) return words;
  // The format's padding completes these columns.
  const Words kept = load_words<Count / 2>(element<uint8_t>(matrix, row, col / 2), matrix.col_stride,
                                           Count * kWordCodes / 2);
  const uint8_t* nibbles = gpu::meta_byte(meta, row, col);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const uint32_t pair = kept.at[i / 2] >> i % 2 * 16,
                   nibble = nibbles[i / 2 * meta.col_stride] >> i % 2 * 4;
    const int inside = count - i * kWordCodes;
    const uint32_t mask = inside >= kWordCodes ? ~0u : (1u << 8 * sycl::max(inside, 0)) - 1;
    words.at[i] = gpu::expand_four(pair & 0xFF, pair >> 8 & 0xFF, nibble) & mask;
  }
  return words;
}

// Gives what fp8mm::decode does, in a few steps without a branch, for a format that is a run-time argument. A
// code's exponent and mantissa go to their places in a float32, subnormals included, and a product corrects
// the bias.
class Decoder {
 public:
  explicit Decoder(fp8mm_type type) {
    const Format format = format_of(type);
    shift_ = format.mantissa_bits + 1;
    factor_ = power_of_two(kFloatBias - format.bias);
    fields_ = kSign | place(0x7F, 0);
    special_ = place(type == FP8MM_E5M2 ? kE5m2Infinity : format.nan(), 0) & fields_;
    special_fields_ = format.fnuz ? fields_ : special_;
    // With all exponent bits set, the code's own mantissa tells infinity from NaN. The fnuz NaN has none, so
    // it needs kFloatNan.
    not_finite_ = format.fnuz ? kFloatNan : kFloatInfinity;
  }

  float operator()(uint32_t word, int index) const {
    const uint32_t bits = place(word, index) & fields_;
    return (bits & special_fields_) == special_ ? from_bits(bits | not_finite_) : from_bits(bits) * factor_;
  }

 private:
  static constexpr uint32_t kSign = 0x80000000, kE5m2Infinity = 0x7C;

  // Moves a code's bits to their place in a float32. The arithmetic shift keeps the sign on top.
  uint32_t place(uint32_t word, int index) const {
    return static_cast<int32_t>(word << (24 - 8 * index)) >> shift_;
  }

  int shift_;
  float factor_;
  uint32_t fields_, special_fields_, special_, not_finite_;
};

}  // namespace fp8mm::intel

// One packet's way from prepared values to q: keeping two of every four, and encoding.
#pragma once

#include "backends/sycl/input.hpp"

namespace fp8mm::intel {

// The largest finite magnitude as bits, which sort as the magnitudes do.
template <int Count>
uint32_t largest_finite(const float (&values)[Count]) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : values) largest = sycl::max(largest, is_finite(value) ? keeping_rank(value) : 0);
  return largest;
}

inline void store_quantized(const Quantize& job, const Place& place, const Packet& values,
                            const Packet& scales) {
  const Format format = format_of(job.q.type);
#pragma unroll
  for (int first = 0; first < kPacket; first += kWordCodes) {
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < kWordCodes; ++i)
      word |= uint32_t{quantize_value(values.at[first + i], scales.at[first + i], format)} << 8 * i;
    store_word(word, element<uint8_t>(job.q, place.row, place.col + first), job.q.col_stride,
               place.count - first);
  }
}

// The two kinds of packet that a block's scale is found for.
class DensePacket {
 public:
  DensePacket(const Quantize& job, const Place& place, float inverse_rms)
      : values_(load_prepared(job, place, inverse_rms)) {}

  uint32_t amax() const { return largest_finite(values_.at); }

  void store(const Quantize& job, const Place& place, float scale) const {
    store_quantized(job, place, values_, repeat(scale));
  }

 private:
  Packet values_;
};

// A packet that is made 2:4. It may lie in the format's padding at the end of a row, which counts as zeros.
class SparsePacket {
 public:
  SparsePacket(const Quantize& job, const Place& place, float inverse_rms) {
    const int count = job.cols - place.col;
    const Packet values = load_prepared(job, {place.row, place.col, count}, inverse_rms);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float x0 = values.at[4 * i], x1 = values.at[4 * i + 1], x2 = values.at[4 * i + 2],
                  x3 = values.at[4 * i + 3];
      const int nibble = keep_two(x0, x1, x2, x3), first = nibble & 3, second = nibble >> 2;
      kept_[2 * i] = first == 0 ? x0 : first == 1 ? x1 : x2;
      kept_[2 * i + 1] = second == 3 ? x3 : second == 2 ? x2 : x1;
      nibbles_ |= nibble << 4 * i;
    }
  }

  uint32_t amax() const { return largest_finite(kept_); }

  void store(const Quantize& job, const Place& place, float scale) const {
    *gpu::meta_byte(job.meta, place.row, place.col) = nibbles_;
    const Format format = format_of(job.q.type);
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < kWordCodes; ++i) word |= uint32_t{quantize_value(kept_[i], scale, format)} << 8 * i;
    store_word(word, element<uint8_t>(job.q, place.row, place.col / 2), job.q.col_stride, kWordCodes);
  }

 private:
  float kept_[kWordCodes];
  uint32_t nibbles_ = 0;
};

}  // namespace fp8mm::intel

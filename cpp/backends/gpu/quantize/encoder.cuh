// Turns packets into FP8 codes, and stores those.
#pragma once

#include "backends/gpu/input.cuh"

namespace fp8mm::gpu {

// Whether every packet of x, the norm's weights and q is full, contiguous and aligned.
inline bool has_whole_packets(const Quantize& job) {
  return job.cols % kPacket == 0 && has_aligned_rows(job.x) && has_aligned_rows(job.q, kPacket) &&
         (!job.norm.weight.type || has_aligned_rows(job.norm.weight));
}

template <bool Whole>
__device__ void store_codes(const Matrix& q, uint64_t codes, int64_t row, int64_t col, int64_t count) {
  uint8_t* first = Whole ? element<uint8_t>(q, row, 0) + col : element<uint8_t>(q, row, col);
  if (Whole || (count >= kPacket && q.col_stride == 1 && reinterpret_cast<uintptr_t>(first) % kPacket == 0)) {
    *reinterpret_cast<uint64_t*>(first) = codes;
  } else {
#pragma unroll 1
    for (int i = 0; i < kPacket && i < count; ++i) first[i * q.col_stride] = codes >> (8 * i);
  }
}

template <bool Whole>
__device__ void store_codes(const Quantize& job, uint64_t codes, int64_t row, int64_t col) {
  store_codes<Whole>(job.q, codes, row, col, job.cols - col);
}

// What to divide a block by. A block of zeros has the smallest scale, which would send it to the slow
// encoder, so it is divided by 1, which gives the same codes.
__device__ inline float divisor_for(uint32_t amax, float scale) { return amax ? scale : 1.0f; }

// Divides by one scale and rounds to FP8.
class Encoder {
 public:
  __device__ Encoder(const Quantize& job, float scale)
      : job_(job),
        scale_(scale),
        reciprocal_(1.0f / scale),
        quick_(format_of(job.q.type).fnuz == format_of(kConvertedE4m3).fnuz && scale > 1 / kTame &&
               scale < kTame) {}

  __device__ uint64_t encode(const Packet& packet) const {
    return is_quick(packet.largest()) ? encode_quickly(packet) : encode_anything(packet);
  }

  // Whether the hardware can convert values whose largest magnitude has these bits.
  __device__ bool is_quick(uint32_t largest) const { return quick_ && largest < to_bits(kTame); }

  __device__ uint64_t encode_quickly(const Packet& packet) const {
    const auto as = [&](auto e4m3) {
      uint64_t codes = 0;
#pragma unroll
      for (int i = 0; i < kPacket; i += 2) {
        const float first = divide(packet.at[i]), second = divide(packet.at[i + 1]);
        codes |= uint64_t{encode_pair<decltype(e4m3)::value>(first, second)} << (8 * i);
      }
      return codes;
    };
    return job_.q.type == kConvertedE4m3 ? as(std::true_type()) : as(std::false_type());
  }

 private:
  // For operands between 1 / kTame and kTame, no step of divide() overflows, or underflows where it would
  // matter.
  static constexpr float kTame = 0x1p60f;

  // value / scale, correctly rounded: with a correctly rounded reciprocal, one correction by the exact
  // remainder is enough. The signs are arranged so that -0 stays -0.
  __device__ float divide(float value) const {
    const float guess = __fmul_rn(value, reciprocal_);
    return fmaf(-fmaf(guess, scale_, -value), reciprocal_, guess);
  }

  __device__ uint64_t encode_anything(Packet packet) const {
    const Format format = format_of(job_.q.type);
    uint64_t codes = 0;
#pragma unroll 1
    for (int i = 0; i < kPacket; ++i) {
      codes |= uint64_t{quantize_value(packet.at[0], scale_, format)} << (8 * i);
      packet.shift_in(0.0f);
    }
    return codes;
  }

  const Quantize& job_;
  const float scale_, reciprocal_;
  const bool quick_;
};

}  // namespace fp8mm::gpu

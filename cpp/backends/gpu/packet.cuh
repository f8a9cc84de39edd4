// The unit of work of the passes over floats: eight neighbours in a row, which one thread moves at once.
#pragma once

#include "backends/gpu/elements.cuh"

namespace fp8mm::gpu {

inline constexpr int kPacket = 8;

// Magnitudes are compared as bits, where infinity and NaN are the largest.
inline constexpr uint32_t kMagnitudeMask = 0x7FFFFFFF;

struct Packet {
  float at[kPacket];

  __device__ uint32_t largest() const {
    uint32_t result = 0;
#pragma unroll
    for (float value : at) result = max(result, to_bits(value) & kMagnitudeMask);
    return result;
  }

  __device__ uint32_t largest_finite() const {
    uint32_t result = 0;
#pragma unroll
    for (float value : at) result = max(result, is_finite(value) ? to_bits(value) & kMagnitudeMask : 0);
    return result;
  }

  // Drops the first value and appends `last`. Loops that aren't unrolled go through a packet this way,
  // because a run-time index would move it out of registers.
  __device__ void shift_in(float last) {
#pragma unroll
    for (int i = 1; i < kPacket; ++i) at[i - 1] = at[i];
    at[kPacket - 1] = last;
  }
};

// Elements stay in whole words until they are used, or the compiler takes each word apart and rebuilds it.
template <class T>
__device__ float unpack(const uint32_t* words, int index) {
  if constexpr (sizeof(T) == 4) return from_bits(words[index]);
  const uint32_t word = words[index / 2];
  if constexpr (std::is_same_v<T, Half>) return to_float(word >> index % 2 * 16, FP8MM_FLOAT16);
  return from_bits(index % 2 ? word & 0xFFFF0000 : word << 16);
}

template <class T>
__device__ Packet unpack(const uint32_t* words) {
  Packet packet;
#pragma unroll
  for (int i = 0; i < kPacket; ++i) packet.at[i] = unpack<T>(words, i);
  return packet;
}

// A packet as it lies in memory. Loading is separate from the arithmetic, so that a thread can have several
// in flight. `Whole` promises that every packet is full, contiguous and aligned.
template <class T>
struct alignas(kVectorBytes) RawPacket {
  uint32_t words[kPacket * sizeof(T) / 4];

  __device__ Packet widened(fp8mm_type) const { return unpack<T>(words); }

  // Loads `count` elements, and fills the rest with zeros.
  template <bool Whole>
  __device__ static RawPacket load(const Matrix& x, int64_t row, int64_t col, int64_t count) {
    if constexpr (Whole)
      return count > 0 ? *reinterpret_cast<const RawPacket*>(element<T>(x, row, 0) + col) : RawPacket{};
    const T* first = element<T>(x, row, col);
    if (count >= kPacket && x.col_stride == 1 && reinterpret_cast<uintptr_t>(first) % kVectorBytes == 0)
      return *reinterpret_cast<const RawPacket*>(first);
    const auto* bits = reinterpret_cast<const std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>*>(first);
    RawPacket packet = {};
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      const int byte = i * sizeof(T);
      packet.words[byte / 4] |= (i < count ? uint32_t{bits[i * x.col_stride]} : 0) << byte % 4 * 8;
    }
    return packet;
  }
};

// Stands in for a float type that is known only at run time. That takes more registers, but fewer kernels.
struct AnyFloat {};

template <>
struct RawPacket<AnyFloat> {
  RawPacket<float> bits;

  __device__ Packet widened(fp8mm_type type) const {
    return with_float_type(type, [&]<class T>(T) { return unpack<T>(bits.words); });
  }

  template <bool Whole>
  __device__ static RawPacket load(const Matrix& x, int64_t row, int64_t col, int64_t count) {
    RawPacket packet = {};
    if (x.type == FP8MM_FLOAT32) {
      packet.bits = RawPacket<float>::load<Whole>(x, row, col, count);
    } else if (x.type) {
      const auto narrow = RawPacket<Half>::load<Whole>(x, row, col, count);
#pragma unroll
      for (int i = 0; i < kPacket / 2; ++i) packet.bits.words[i] = narrow.words[i];
    }
    return packet;
  }
};

// Rounds the first `count` values to y's type, and stores them.
__device__ inline void store_packet(const Matrix& y, Packet packet, int64_t row, int64_t col, int64_t count) {
  void* first = static_cast<char*>(y.data) + (row * y.row_stride + col) * bytes_of(y.type);
  if (count >= kPacket && y.col_stride == 1 && reinterpret_cast<uintptr_t>(first) % kVectorBytes == 0) {
    return with_float_type(y.type, [&]<class T>(T) {
      RawPacket<T> raw;
#pragma unroll
      for (int i = 0; i < static_cast<int>(sizeof raw / 4); ++i) {
        if constexpr (sizeof(T) == 4) {
          raw.words[i] = to_bits(packet.at[i]);
        } else {
          raw.words[i] = pack<T>(packet.at[2 * i], packet.at[2 * i + 1]);
        }
      }
      *static_cast<RawPacket<T>*>(first) = raw;
    });
  }
#pragma unroll 1
  for (int i = 0; i < kPacket && i < count; ++i) {
    store_float(y, row, col + i, packet.at[0]);
    packet.shift_in(0.0f);
  }
}

}  // namespace fp8mm::gpu

// How the quantiser of tiles reads y, which is x, swiglu(x), or the gradient of x under swiglu.
#pragma once

#include "backends/gpu/input.cuh"
#include "vendor/cache.cuh"
#include "vendor/tiles.cuh"

namespace fp8mm {

// A gradient's sigmoid. The general one clamps its argument, which takes more instructions than the rest.
struct GradientMath;

template <>
struct Curves<GradientMath> {
  __device__ static float times_sigmoid(float x, float of) { return x * gpu::fast_sigmoid(of); }
};

}  // namespace fp8mm

namespace fp8mm::gpu::tiled {

inline constexpr int kTile = kTrainingBlock, kThreads = 2 * kTile;

// How y comes from x. kAny decides that at run time, and reads any layout, an element at a time.
enum class Source { kPlain, kSwiglu, kGradient, kAny };

using Patch = Packet[kPacket];

__device__ inline float read_element(const Quantize& job, int64_t row, int64_t col) {
  if (row >= job.rows || col >= job.cols) return 0.0f;
  if (!job.activation) return load_float(job.x, row, col);
  const int64_t half = job.gradient.type ? job.cols / 2 : job.cols, at = col < half ? col : col - half;
  const float gate = load_float(job.x, row, at), up = load_float(job.x, row, half + at);
  if (!job.gradient.type) return activate<QuantizingMath>(FP8MM_SWIGLU, gate, up);
  return swiglu_gradient<GradientMath>(gate, up, load_float(job.gradient, row, at), col >= half);
}

// What a packet of y is made from. Loading is separate from the arithmetic, so that a thread can have several
// in flight. What lies outside y is zero.
template <class T, Source Kind>
class Inputs {
 public:
  // For a gradient, `col` is that of the gate, and `with_ups` may be false if only the up's is wanted.
  __device__ void load(const Quantize& job, uint32_t row, uint32_t col, bool inside, bool with_ups) {
    const uint32_t cols = job.cols, half = Kind == Source::kGradient ? cols / 2 : cols;
    inside &= row < static_cast<uint32_t>(job.rows);
    x_ = RawPacket<T>::template load<true>(job.x, row, col, inside);
    if (Kind != Source::kPlain)
      ups_ = RawPacket<T>::template load<true>(job.x, row, half + col, inside && with_ups);
    if (Kind == Source::kGradient)
      gradients_ = RawPacket<T>::template load<true>(job.gradient, row, col, inside);
  }

  __device__ Packet values(bool of_ups) const {
    Packet packet = unpack<T>(x_.words);
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      float& value = packet.at[i];
      const float up = unpack<T>(ups_.words, i), gradient = unpack<T>(gradients_.words, i);
      if (Kind == Source::kSwiglu) value = activate<QuantizingMath>(FP8MM_SWIGLU, value, up);
      if (Kind == Source::kGradient) value = swiglu_gradient<GradientMath>(value, up, gradient, of_ups);
    }
    return packet;
  }

 private:
  RawPacket<T> x_, ups_ = {}, gradients_ = {};
};

template <class T>
class Inputs<T, Source::kAny> {
 public:
  __device__ void load(const Quantize& job, uint32_t row, uint32_t col, bool, bool) {
#pragma unroll 1
    for (int i = 0; i < kPacket; ++i) packet_.shift_in(read_element(job, row, col + i));
  }

  __device__ Packet values(bool) const { return packet_; }

 private:
  Packet packet_ = {};
};

template <class T, Source Kind>
__device__ void read_patch(const Quantize& job, uint32_t row, uint32_t col, Patch& patch) {
  if constexpr (Kind == Source::kAny) {
#pragma unroll 1
    for (int r = 0; r < kPacket; ++r) {
      Inputs<T, Kind> inputs;
      inputs.load(job, row + r, col, true, true);
#pragma unroll
      for (int next = 1; next < kPacket; ++next) patch[next - 1] = patch[next];
      patch[kPacket - 1] = inputs.values(false);
    }
  } else {
    // The rows whose loads are in flight together. An activation leaves registers for only half of them.
    constexpr int kRows = Kind == Source::kPlain ? kPacket : kPacket / 2;
    const uint32_t cols = job.cols;
    const bool of_ups = Kind == Source::kGradient && col >= cols / 2;
#pragma unroll
    for (int first = 0; first < kPacket; first += kRows) {
      Inputs<T, Kind> inputs[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        inputs[r].load(job, row + first + r, of_ups ? col - cols / 2 : col, col < cols, !of_ups);
#pragma unroll
      for (int r = 0; r < kRows; ++r) patch[first + r] = inputs[r].values(of_ups);
    }
  }
}

// Prefetches what the tile at (top, left) is made from under an activation, whose loads come in two rounds.
// Each thread takes half of a row, which is a cache line.
template <class T, Source Kind>
__device__ void prefetch_tile(const Quantize& job, uint32_t top, uint32_t left) {
  const uint32_t row = top + threadIdx.x / 2, col = left + threadIdx.x % 2 * (kTile / 2);
  const uint32_t half = Kind == Source::kGradient ? job.cols / 2 : job.cols;
  // The gradient of an up needs nothing that the gradient of its gate doesn't.
  if (row >= job.rows || col >= half) return;
  prefetch(element<T>(job.x, row, 0) + col);
  prefetch(element<T>(job.x, row, 0) + half + col);
  if (Kind == Source::kGradient) prefetch(element<T>(job.gradient, row, 0) + col);
}

}  // namespace fp8mm::gpu::tiled

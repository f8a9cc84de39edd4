// Reads packets of x and applies the norm or the activation, for a Quantize or a Transform.
#pragma once

#include <algorithm>

#include "backends/gpu/packet.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::gpu {

// What a kernel is compiled for. Which activation it applies is a run-time choice.
enum class Input { kPlain, kGated, kNormed };

template <class Job>
constexpr Input input_of(const Job& job) {
  return job.norm.present ? Input::kNormed : is_gated(job.activation) ? Input::kGated : Input::kPlain;
}

// The quantisers' swiglu has the same bytes on every device. This division may turn an infinite gate into
// NaN, but both quantise to the same code.
struct QuantizingMath : ExactMath {
  __device__ static float divide(float x, float y) { return divide_by_one_or_more(x, y); }
};

template <class T, Input Kind>
struct InputPacket {
  RawPacket<T> x;
  RawPacket<std::conditional_t<Kind == Input::kNormed, AnyFloat, T>>
      other;   // The norm's weights, or the ups.
  int filled;  // The elements that lie inside the row.

  template <bool Whole, class Job>
  __device__ static InputPacket load(const Job& job, int64_t row, int64_t col, int64_t count) {
    InputPacket input;
    input.x = RawPacket<T>::template load<Whole>(job.x, row, col, count);
    if constexpr (Kind == Input::kGated) {
      input.other = RawPacket<T>::template load<Whole>(job.x, row, job.cols + col, count);
    } else if constexpr (Kind == Input::kNormed) {
      input.other = RawPacket<AnyFloat>::load<Whole>(job.norm.weight, 0, col, count);
      input.filled = Whole ? (count > 0 ? kPacket : 0) : static_cast<int>(count);
    }
    return input;
  }

  template <class Job>
  __device__ float add_squares(const Job& job, float sum) const {
    const Packet packet = x.widened(job.x.type);
#pragma unroll
    for (float value : packet.at) sum = fmaf(value, value, sum);
    return sum;
  }

  // The values after the norm or the activation. The zeros past a row's end stay zero. `Rolled` puts the
  // activations with an exponential in a loop, which is slower, but short and easy on registers.
  template <bool Rolled = false, class Job>
  __device__ Packet prepared(const Job& job, float inverse_rms = 1.0f) const {
    if constexpr (Kind == Input::kNormed) {
      return normed(job, inverse_rms);
    } else {
      return activated<Rolled>(job);
    }
  }

 private:
  template <class Job>
  __device__ Packet normed(const Job& job, float inverse_rms) const {
    Packet packet = x.widened(job.x.type);
#pragma unroll
    for (int i = 0; i < kPacket; ++i) packet.at[i] *= i < filled ? inverse_rms : 0.0f;
    if (job.norm.weight.type) {
      const Packet weights = other.widened(job.norm.weight.type);
#pragma unroll
      for (int i = 0; i < kPacket; ++i) packet.at[i] *= weights.at[i];
    }
    return packet;
  }

  template <bool Rolled, class Job>
  __device__ Packet activated(const Job& job) const {
    constexpr bool kGated = Kind == Input::kGated;
    Packet packet = x.widened(job.x.type), ups = {};
    if constexpr (kGated) ups = other.widened(job.x.type);
    const auto apply = [](auto known, float value, float up) {
      constexpr bool kExact = std::is_same_v<Job, Quantize> && decltype(known)::value == FP8MM_SWIGLU;
      return activate<std::conditional_t<kExact, QuantizingMath, FastMath>>(decltype(known)::value, value,
                                                                            up);
    };
    if (!kGated && job.activation == FP8MM_NO_ACTIVATION) return packet;
    const auto apply_to_all = [&](auto known) {
#pragma unroll
      for (int i = 0; i < kPacket; ++i) packet.at[i] = apply(known, packet.at[i], ups.at[i]);
    };
    if constexpr (!Rolled) {
      with_activation<kGated>(job.activation, apply_to_all);
    } else if (!kGated && job.activation == FP8MM_RELU2) {
      apply_to_all(std::integral_constant<fp8mm_activation, FP8MM_RELU2>());
    } else if (!kGated && job.activation == FP8MM_RELU) {
      apply_to_all(std::integral_constant<fp8mm_activation, FP8MM_RELU>());
    } else {
#pragma unroll 1
      for (int i = 0; i < kPacket; ++i) {
        float value = packet.at[0];
        with_activation<kGated>(job.activation, [&](auto known) { value = apply(known, value, ups.at[0]); });
        packet.shift_in(value), ups.shift_in(0.0f);
      }
    }
    return packet;
  }
};

// A block that norms a row keeps this many packets in each thread, and reads the rest twice.
inline constexpr int kNormedPackets = 4, kMaxNormThreads = 512;

// The block's size sets the order of the sum, so it depends on the width alone: a row's bits are then the
// same in any batch and layout.
constexpr unsigned norm_threads(int64_t cols) {
  const int64_t threads = round_up(divide_up(cols, kNormedPackets * kPacket), kWarpThreads);
  return std::clamp<int64_t>(threads, kWarpThreads, kMaxNormThreads);
}

// Returns 1 / rms of a row. A block of norm_threads() threads calls it once, together. Thread t has the row's
// pieces t, t + blockDim.x, ...; `held` are the first of those, and load(col) reads a later one.
template <int PieceCols, class Job, class Piece, int Held, class Load>
__device__ float find_inverse_rms(const Job& job, const Piece (&held)[Held], Load load) {
  __shared__ float by_warp[kMaxNormThreads / kWarpThreads];
  float sum = 0.0f;
#pragma unroll
  for (const Piece& piece : held) sum = piece.add_squares(job, sum);
#pragma unroll 1
  for (uint32_t col = (threadIdx.x + Held * blockDim.x) * PieceCols; col < job.cols;
       col += blockDim.x * PieceCols)
    sum = load(col).add_squares(job, sum);
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) sum += shuffle_xor(sum, distance);
  if (lane_index() == 0) by_warp[warp_index()] = sum;
  __syncthreads();
  sum = 0.0f;
#pragma unroll 4
  for (unsigned warp = 0; warp < blockDim.x / kWarpThreads; ++warp) sum += by_warp[warp];
  return rsqrtf(sum / static_cast<int>(job.cols) + job.norm.eps);
}

// Calls body(packet, col) on this thread's packets of a normed row. A warp's lanes call it together, so `col`
// may lie past the row's end.
template <class T, bool Whole, int Held, class Job, class Body>
__device__ void for_each_normed_packet(const Job& job, int64_t row, Body body) {
  const int64_t source = job.row_map.source(row);
  const uint32_t first = threadIdx.x * kPacket, step = blockDim.x * kPacket;
  const uint32_t end = round_up(job.cols, kWarpThreads * kPacket);
  const auto load = [&](uint32_t col) {
    return InputPacket<T, Input::kNormed>::template load<Whole>(job, source, col, job.cols - col);
  };
  InputPacket<T, Input::kNormed> held[Held];
#pragma unroll
  for (int i = 0; i < Held; ++i) held[i] = load(first + i * step);
  const float inverse_rms = find_inverse_rms<kPacket>(job, held, load);
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    if (first + i * step < end) body(held[i].prepared(job, inverse_rms), first + i * step);
  }
#pragma unroll 1
  for (uint32_t col = first + Held * step; col < end; col += step)
    body(load(col).prepared(job, inverse_rms), col);
}

}  // namespace fp8mm::gpu

// A thread's part of a column-major x: patches of 16 bytes by 8 columns. Turning one into packets is only a
// matter of naming registers.
#pragma once

#include <array>
#include <utility>

#include "backends/gpu/quantize/encoder.cuh"
#include "backends/gpu/warp.cuh"
#include "vendor/cluster.cuh"

namespace fp8mm::gpu::transposed {

inline constexpr int kWarps = 4, kThreads = kWarps * kWarpThreads;
inline constexpr int kPieceBytes = 16, kLanesDown = 4, kStripBytes = kLanesDown * kPieceBytes;
// A step is a patch for each lane of a warp.
inline constexpr int kStepCols = kWarpThreads / kLanesDown * kPacket;

using Step = uint4[kPacket][kWarpThreads];

struct Transposed {
  Quantize job;
  int steps;  // The steps in each block.
  int held;   // How many of a block's steps its shared memory holds.
};

// One thread's patches: the same kRows rows in each of its warp's steps.
template <class T>
class Patches {
 public:
  static constexpr int kRows = kPieceBytes / sizeof(T);
  using Maxima = uint32_t[kRows];

  __device__ Patches(const Transposed& arguments, Step* held, int64_t row, uint32_t first_col, uint32_t end)
      : arguments_(arguments),
        job_(arguments.job),
        held_(held),
        row_(row),
        first_col_(first_col),
        end_(end) {}

  __device__ void load() const {
    for_each_step([&](int step, uint32_t col) {
      if (step >= arguments_.held) return;
      const T* source = element<T>(job_.x, row_, col);
#pragma unroll
      for (int i = 0; i < kPacket; ++i, source += job_.x.col_stride)
        start_copy(&held_[step][i][lane_index()], source, col + i < job_.cols);
    });
    close_copy_group();
    wait_for_copies<0>();
  }

  // Finds each row's largest finite magnitude, and returns the largest magnitude of all, finite or not.
  __device__ uint32_t measure(Maxima& amax) const {
    Piece most = {};
    for_each_step([&](int step, uint32_t col) {
      for (const Piece& piece : read(step, col).pieces) {
#pragma unroll
        for (int i = 0; i < kWords; ++i) most.words[i] = larger_magnitudes(most.words[i], piece.words[i]);
      }
    });
    uint32_t largest = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) largest = max(largest, amax[r] = to_bits(unpack<T>(most.words, r)));
    if (largest < kFloatInfinity) return largest;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      amax[r] = 0;
      for_each_step([&](int, uint32_t col) { amax[r] = max(amax[r], read_slowly(r, col).largest_finite()); });
    }
    return largest;
  }

  template <bool Whole>
  __device__ void encode(const float* divisors, uint32_t largest) const {
    const auto encoders = [&]<int... R>(std::integer_sequence<int, R...>) {
      return std::array<Encoder, kRows>{Encoder(job_, divisors[R])...};
    }(std::make_integer_sequence<int, kRows>());
    bool quick = true;
#pragma unroll
    for (const Encoder& encoder : encoders) quick &= encoder.is_quick(largest);
    if (!quick) return encode_slowly(divisors);
    for_each_step([&](int step, uint32_t col) {
      const Patch patch = read(step, col);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        Packet packet;
#pragma unroll
        for (int i = 0; i < kPacket; ++i) packet.at[i] = unpack<T>(patch.pieces[i].words, r);
        store_codes<Whole>(job_, encoders[r].encode_quickly(packet), row_ + r, col);
      }
    });
  }

 private:
  static constexpr int kWords = kPieceBytes / 4;

  struct alignas(kPieceBytes) Piece {
    uint32_t words[kWords];
  };

  struct Patch {
    Piece pieces[kPacket];
  };

  __device__ static uint32_t larger_magnitudes(uint32_t most, uint32_t word) {
    constexpr uint32_t kTwoMagnitudes = 0x7FFF7FFF;
    return sizeof(T) == 2 ? max_of_halves(most, word & kTwoMagnitudes) : max(most, word & kMagnitudeMask);
  }

  template <class Body>
  __device__ void for_each_step(Body body) const {
    if (row_ >= job_.rows) return;
#pragma unroll 1
    for (int step = warp_index(); step < arguments_.steps; step += kWarps) {
      const uint32_t col = first_col_ + step * kStepCols;
      if (col >= end_) break;
      body(step, col);
    }
  }

  __device__ Patch read(int step, uint32_t col) const {
    Patch patch = {};
    if (step < arguments_.held) {
#pragma unroll
      for (int i = 0; i < kPacket; ++i)
        patch.pieces[i] = reinterpret_cast<const Piece&>(held_[step][i][lane_index()]);
      return patch;
    }
    const T* source = element<T>(job_.x, row_, col);
#pragma unroll
    for (int i = 0; i < kPacket; ++i, source += job_.x.col_stride) {
      if (col + i < job_.cols) patch.pieces[i] = *reinterpret_cast<const Piece*>(source);
    }
    return patch;
  }

  // Reads x again, for values that the hardware can't convert.
  __device__ Packet read_slowly(int r, uint32_t col) const {
    return RawPacket<T>::template load<false>(job_.x, row_ + r, col, job_.cols - col).widened(job_.x.type);
  }

  __device__ void encode_slowly(const float* divisors) const {
#pragma unroll 1
    for (int r = 0; r < kRows; ++r) {
      const Encoder encoder(job_, divisors[r]);
      for_each_step([&](int, uint32_t col) {
        store_codes<false>(job_, encoder.encode(read_slowly(r, col)), row_ + r, col);
      });
    }
  }

  const Transposed& arguments_;
  const Quantize& job_;
  Step* const held_;
  const int64_t row_;
  const uint32_t first_col_, end_;  // A patch never straddles `end_`, unless that is the end of x.
};

}  // namespace fp8mm::gpu::transposed

// Brings slices of a and b to shared memory as float16, which holds every FP8 value exactly. They are decoded
// through a table, so that the format is a run-time argument. A float a becomes float32.
#pragma once

#include "backends/gpu/bytes.cuh"
#include "backends/gpu/packet.cuh"

namespace fp8mm::gpu::general {

inline constexpr int kTile = 64;  // Along m, n and k.
inline constexpr int kThreads = 2 * kTile;
inline constexpr int kPitch = kTile + 8;  // The padding spreads a column over the banks.

using Slice = Half[kTile][kPitch];
using FloatSlice = float[kTile][kTile];

// A thread's part of one operand's slice. Neighbouring threads take neighbouring rows, which suits
// column-major operands, and each takes a whole sector of its row, which suits row-major ones.
class SlicePart {
 public:
  // Zeros stand for what lies past `end_row` or `end_col`.
  __device__ void load(const Matrix& matrix, const Matrix& meta, int64_t first_row, int64_t end_row,
                       int64_t first_col, int64_t end_col) {
    if (meta.type) return expand(matrix, meta, first_row + row(), end_row, first_col + col(), end_col);
#pragma unroll
    for (int i = 0; i < kRuns; ++i)
      runs_[i] = load_run(matrix, end_row, end_col, first_row + row(), first_col + col() + i * kRunBytes);
  }

  __device__ void store(const Half* table, Slice& slice) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      struct alignas(kRunBytes) Values {
        Half at[kRunBytes];
      } values;
#pragma unroll
      for (int j = 0; j < kRunBytes; ++j) values.at[j] = table[runs_[i][j]];
      *reinterpret_cast<Values*>(&slice[row()][col() + i * kRunBytes]) = values;
    }
  }

 private:
  static constexpr int kRuns = 2, kCols = kRuns * kRunBytes;
  static_assert(kThreads * kCols == kTile * kTile);

  __device__ static int row() { return threadIdx.x % kTile; }
  __device__ static int col() { return threadIdx.x / kTile * kCols; }

  // No block of a 2:4 operand's scales cuts a slice, so `col` is a multiple of kCols. Padding ends the part.
  __device__ void expand(const Matrix& values, const Matrix& meta, int64_t row, int64_t end_row, int64_t col,
                         int64_t end_col) {
    runs_[0] = runs_[1] = {};
    if (row >= end_row || col >= end_col) return;
    const Run kept = load_run(values, end_row, (col + kCols) / 2, row, col / 2);
    const uint8_t* nibbles = meta_byte(meta, row, col);
    const int bits = 8 * min(end_col - col, int64_t{kCols});
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      const uint32_t nibble = nibbles[i / 2 * meta.col_stride] >> i % 2 * 4;
      const uint32_t inside = __funnelshift_lc(~0u, 0, max(bits - 32 * i, 0));
      runs_[i / Run::kWords].words[i % Run::kWords] =
          expand_four(kept[2 * i], kept[2 * i + 1], nibble) & inside;
    }
  }

  Run runs_[kRuns];
};

// A thread's part of the slice of a float a. Neighbouring threads take neighbouring packets.
class FloatSlicePart {
 public:
  __device__ void load(const Matrix& matrix, const Matrix& /*meta*/, int64_t first_row, int64_t end_row,
                       int64_t first_col, int64_t end_col) {
    type_ = matrix.type;
#pragma unroll
    for (int i = 0; i < kPackets; ++i) {
      packets_[i] = {};
      if (first_row + row(i) < end_row)
        packets_[i] = RawPacket<AnyFloat>::load<false>(matrix, first_row + row(i), first_col + col(),
                                                       end_col - first_col - col());
    }
  }

  __device__ void store(const Half* /*table*/, FloatSlice& slice) const {
#pragma unroll
    for (int i = 0; i < kPackets; ++i) {
      const Packet packet = packets_[i].widened(type_);
#pragma unroll
      for (int j = 0; j < kPacket; ++j) slice[row(i)][col() + j] = packet.at[j];
    }
  }

 private:
  static constexpr int kAcross = kTile / kPacket, kPackets = kTile * kAcross / kThreads;

  __device__ static int row(int i) { return (i * kThreads + threadIdx.x) / kAcross; }
  __device__ static int col() { return threadIdx.x % kAcross * kPacket; }

  RawPacket<AnyFloat> packets_[kPackets];
  fp8mm_type type_;
};

}  // namespace fp8mm::gpu::general

// Turns a tile's sums into d. The warps have left them in shared memory, so that one short loop can add the
// parts of k, and give each thread a packet of neighbouring columns to finish and store.
#pragma once

#include "backends/cuda/sm80/parts.hpp"
#include "backends/cuda/sm80/tile.hpp"
#include "backends/cuda/tile_scales.cuh"
#include "backends/gpu/epilogue.cuh"

namespace fp8mm::cuda::sm80 {

// A matrix of sums for each of the parts into which the warps split k.
template <int Parts, int Rows, int Cols>
struct alignas(kVectorBytes) TileSums {
  float at[Parts][Rows][Cols + kSumsPadding];

  __device__ Packet total(int row, int col) const {
    Packet sums = {};
#pragma unroll
    for (int part = 0; part < Parts; ++part) {
      const auto own = reinterpret_cast<const RawPacket<float>&>(at[part][row][col]);
#pragma unroll
      for (int i = 0; i < kPacket; ++i) sums.at[i] += from_bits(own.words[i]);
    }
    return sums;
  }
};

// Stores a gate's half packet, as one word if d allows it.
__device__ inline void store_half_packet(const Matrix& d, const Packet& values, int64_t row, int64_t col,
                                         int count) {
  const bool stored = count == kPacket / 2 && d.col_stride == 1 && with_float_type(d.type, [&]<class T>(T) {
                        using Word = std::conditional_t<sizeof(T) == 4, float4, uint2>;
                        auto* const word = reinterpret_cast<Word*>(element<T>(d, row, 0) + col);
                        if (reinterpret_cast<uintptr_t>(word) % sizeof(Word) != 0) return false;
                        if constexpr (sizeof(T) == 4) {
                          *word = {values.at[0], values.at[1], values.at[2], values.at[3]};
                        } else {
                          *word = {pack<T>(values.at[0], values.at[1]), pack<T>(values.at[2], values.at[3])};
                        }
                        return true;
                      });
  if (!stored) store_packet(d, values, row, col, count);
}

// A thread's packets of a tile, which all have the same columns.
template <int Threads, int Rows, int Cols>
struct OwnPackets {
  static constexpr int kInRow = Cols / kPacket, kRowStep = Threads / kInRow;
  static_assert(Threads % kInRow == 0);

  __device__ OwnPackets(const Gemm& gemm, const TileRows& rows, uint32_t first_n)
      : end_row(first_n + col < gemm.n ? min(rows.end - rows.first, int64_t{Rows}) : 0) {}

  const int first_row = threadIdx.x / kInRow, col = threadIdx.x % kInRow * kPacket, end_row;
};

// In the two functions below, total(row, col) gives the tile's packet of sums at that place.
template <int Threads, int Rows, int Cols, class Total>
__device__ void store_part(const Gemm& gemm, const TileRows& rows, uint32_t first_n, Total total) {
  const OwnPackets<Threads, Rows, Cols> own(gemm, rows, first_n);
#pragma unroll 2
  for (int row = own.first_row; row < own.end_row; row += own.kRowStep) {
    const Packet sums = total(row, own.col);
    auto* const target =
        reinterpret_cast<float4*>(part_sums(gemm, blockIdx.y, rows.first + row) + first_n + own.col);
    target[0] = {sums.at[0], sums.at[1], sums.at[2], sums.at[3]};
    target[1] = {sums.at[4], sums.at[5], sums.at[6], sums.at[7]};
  }
}

template <int Threads, int Rows, int Cols, class Total>
__device__ void store_tile(const Gemm& gemm, const TileRows& rows, uint32_t first_n,
                           const TileScales<Rows, Cols>& scales, Total total) {
  const OwnPackets<Threads, Rows, Cols> own(gemm, rows, first_n);
  const int halves = is_gated(gemm.epilogue.activation), col = (first_n + own.col) >> halves;
  const int count = min(static_cast<int>(gemm.n - first_n - own.col), kPacket) >> halves;
  const Matrix d = matrix_at(gemm.d, rows.a_matrix);
#pragma unroll 1
  for (int row = own.first_row; row < own.end_row; row += own.kRowStep) {
    Packet values = {};
    if (!rows.past_groups) {
      values = total(row, own.col);
#pragma unroll
      for (int i = 0; i < kPacket; ++i) values.at[i] = scales.apply(values.at[i], row, own.col + i);
      if (needs_finishing(gemm))
        values = finish_run<kPacket>(gemm, values, rows.a_matrix, rows.first + row, col, count);
    }
    if (halves) {
      store_half_packet(d, values, rows.first + row, col, count);
    } else {
      store_packet(d, values, rows.first + row, col, count);
    }
  }
}

}  // namespace fp8mm::cuda::sm80

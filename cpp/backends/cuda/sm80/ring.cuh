// The ring of stages in shared memory. A stage holds the tile's rows of a, then those of b, in their stored
// types.
#pragma once

#include <bit>

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm80/products.cuh"
#include "backends/gpu/elements.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::cuda::sm80 {

// Where a chunk is kept, swizzled so that the same chunk of eight neighbouring rows lies in different banks.
// 16-bit values are read two chunks at a time, from four rows.
template <int RowBytes, bool Wide = false>
__device__ int chunk_offset(int row, int chunk) {
  constexpr int kLine = 128, kRowsInLine = std::max(kLine / RowBytes, 1);
  return row * RowBytes + (chunk ^ (Wide ? row % 4 * 2 : row % 8 / kRowsInLine)) * kChunk;
}

// A lane's sums are for every eighth row of its warp's part of the stage, so b's rows are permuted to make
// those sums neighbours in d. This gives the row of b that a row of the stage holds. It only permutes bits.
template <int WarpRows>
__device__ constexpr int dealt_row(int row) {
  return row / WarpRows * WarpRows + row % 8 * (WarpRows / 8) + row % WarpRows / 8;
}

// One thread's share of copying an operand. With WarpRows = 8 the rows keep their order. Columns count bytes.
template <int Rows, int RowBytes, int Threads, int WarpRows = 8, bool Wide = false>
class Copier {
 public:
  // The tile has `count` rows and the matrix `height`. source(row) gives the matrix's row for a row of the
  // tile.
  template <class Source>
  __device__ Copier(const Matrix& matrix, uint32_t height, int64_t count, Source source)
      : first_(static_cast<const uint8_t*>(matrix.data) + chunk() * kChunk),
        stride_(matrix.row_stride * (1 + Wide)),
        height_(height),
        rows_left_(min(count, int64_t{Rows}) - own_row()) {
#pragma unroll
    for (int i = 0; i < kTurns; ++i)
      rows_[i] = has(i) ? source(own_row() + dealt_row<WarpRows>(i * kRowsAtOnce)) : 0;
  }

  // Prefetches into L2 while the previous kernel ends, which is possible from Hopper on. The cache stays
  // coherent even if that kernel writes these rows.
  __device__ void prefetch(uint32_t begin, uint32_t end) const {
#if __CUDA_ARCH__ >= 900
    constexpr int kLine = 128;
#pragma unroll 1
    for (uint32_t col = begin + chunk() * kLine; col < end; col += kChunks * kLine) {
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        if (has(i)) asm volatile("prefetch.global.L2 [%0];" ::"l"(address(rows_[i], col) - chunk() * kChunk));
      }
    }
#endif
  }

  // Columns past `end` become zeros. Rows past the edge keep what was there, which reaches no stored sum.
  __device__ void start(uint8_t* rows, uint32_t col, uint32_t end) const {
    uint8_t* const target = rows + chunk_offset<RowBytes, Wide>(threadIdx.x / kChunks, chunk());
    const int bytes = static_cast<int>(end - col) - chunk() * kChunk;
    if (bytes >= kChunk) {
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        if (has(i)) start_copy(target + i * kRowsAtOnce * RowBytes, address(rows_[i], col), true);
      }
    } else {
#pragma unroll 1
      for (int i = 0; i < kTurns; ++i) {
        if (has(i)) start_last_chunk(target + i * kRowsAtOnce * RowBytes, row_in_turn(i), col, max(bytes, 0));
      }
    }
  }

 private:
  static constexpr int kChunks = RowBytes / kChunk, kRowsAtOnce = Threads / kChunks,
                       kTurns = Rows / kRowsAtOnce;
  static_assert(Threads % kChunks == 0 && kRowsAtOnce % (Wide ? 4 : 8) == 0 && Rows % kRowsAtOnce == 0 &&
                (std::has_single_bit(unsigned{kRowsAtOnce * WarpRows})));

  __device__ static int chunk() { return threadIdx.x % kChunks; }
  __device__ static int own_row() { return dealt_row<WarpRows>(threadIdx.x / kChunks); }

  __device__ bool has(int turn) const { return dealt_row<WarpRows>(turn * kRowsAtOnce) < rows_left_; }
  __device__ const uint8_t* address(uint32_t row, uint32_t col) const {
    return first_ + col + uint64_t{stride_} * row;
  }

  // rows_[turn], without the run-time index that would move rows_ out of registers.
  __device__ uint32_t row_in_turn(int turn) const {
    uint32_t row = 0;
#pragma unroll
    for (int i = 0; i < kTurns; ++i) row |= i == turn ? rows_[i] : 0;
    return row;
  }

  // compute-sanitizer counts a partial copy as a read of the whole chunk, so one is used only where another
  // row follows.
  __device__ void start_last_chunk(uint8_t* target, uint32_t row, uint32_t col, int bytes) const {
    if (bytes > 0 && stride_ > 0 && row + 1 < height_)
      return start_partial_copy(target, address(row, col), bytes);
    *reinterpret_cast<uint4*>(target) = {};
#pragma unroll 4
    for (int i = 0; i < bytes; ++i) target[i] = address(row, col)[i];
  }

  const uint8_t* const first_;
  const uint32_t stride_;  // It has 32 bits, so that an address takes one instruction.
  const uint32_t height_;
  const int rows_left_;
  uint32_t rows_[kTurns];
};

// These read one step, from `col` on, of 16 rows of b or 8 rows of a.
template <int RowBytes>
__device__ Weights read_weights(const uint8_t* rows, int first_row, int col) {
  Weights codes;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int chunk = col / kChunk + 2 * i + lane_index() / kMmaRows;
    load_matrices(codes.halves[i], rows + chunk_offset<RowBytes>(first_row + lane_index() % kMmaRows, chunk));
  }
  return codes;
}

template <int RowBytes>
__device__ Activations read_activations(const uint8_t* rows, int first_row, int col) {
  Activations codes;
  const int chunk = col / kChunk + lane_index() / kMmaCols;
  load_matrices(codes.quarters, rows + chunk_offset<RowBytes>(first_row + lane_index() % kMmaCols, chunk));
  return codes;
}

template <int RowBytes>
__device__ WideActivations read_wide_activations(const uint8_t* rows, int first_row, int col) {
  WideActivations values;
#pragma unroll
  for (int i = 0; i < kQuarters; ++i) {
    const int chunk = 2 * (col / kChunk + i) + lane_index() % 4 / 2;
    const uint8_t* first = rows + chunk_offset<RowBytes, true>(first_row + lane_index() / 4, chunk);
    values.quarters[i] = reinterpret_cast<const uint2*>(first)[lane_index() % 2];
  }
  return values;
}

}  // namespace fp8mm::cuda::sm80

// The ring of stages in shared memory. A stage holds the tile's rows of a, then those of b.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm80/products.cuh"
#include "backends/gpu/elements.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::cuda::sm80 {

// Hides how a value was made. The compiler would otherwise work it out again in every turn of the mainloop.
template <class T>
__device__ T pinned(T value) {
  if constexpr (sizeof(T) == 4) {
    asm volatile("" : "+r"(value));
  } else {
    asm volatile("" : "+l"(value));
  }
  return value;
}

// Where a chunk is kept, swizzled so that the same chunk of eight neighbouring rows lies in different banks.
// Floats are read two chunks at a time, from four rows.
template <int RowBytes, Form F>
__device__ constexpr uint32_t chunk_offset(uint32_t row, uint32_t chunk) {
  constexpr int kLine = 128, kRowsInLine = std::max(kLine / RowBytes, 1);
  if constexpr (F == Form::kFloats) return row * RowBytes + (chunk ^ row % 4 * 2) * kChunk;
  return row * RowBytes + (chunk ^ row % 8 / kRowsInLine) * kChunk;
}

// Like start_copy(), but an unwanted copy does nothing. An `if` around that would cost moves between
// registers.
__device__ inline void start_copy_if(bool wanted, void* target, const void* source) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(
          shared_address(target)),
      "l"(source), "r"(uint32_t{wanted})
      : "memory");
}

// One thread's share of copying an operand. Columns count bytes. With AllRows it copies row 0 for the rows
// past the edge, which is cheaper than asking if they are rare.
template <int Rows, int RowBytes, int Threads, Form F, bool AllRows>
class Copier {
 public:
  // The tile has `count` rows, and source(row) gives the matrix's row for each.
  template <class Source>
  __device__ Copier(const Matrix& matrix, int64_t count, Source source)
      : offset_(pinned(chunk_offset<RowBytes, F>(own_row(), chunk()))),
        rows_left_(pinned<int>(min(count, int64_t{Rows}) - own_row())) {
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const uint32_t row = has(i) ? source(own_row() + i * kRowsAtOnce) : 0;
      sources_[i] = pinned(start_of(matrix, row) + chunk() * kChunk);
    }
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
        if (has(i)) asm volatile("prefetch.global.L2 [%0];" ::"l"(sources_[i] + col - chunk() * kChunk));
      }
    }
#endif
  }

  // Starts one of `Shares` shares of the copies for the stage at `col`, if that is `whole`. What the rows
  // past the edge hold reaches no stored sum.
  template <int Shares>
  __device__ void start(uint8_t* rows, uint32_t col, bool whole, int share) const {
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      if (i * Shares / kTurns == share)
        start_copy_if(whole & (AllRows || has(i)), rows + own_offset(i), sources_[i] + col);
    }
  }

  // Starts copying the stage that reaches past the `height` by `width` matrix. Those columns become zeros.
  template <class Source>
  __device__ void start_last(uint8_t* rows, const Matrix& matrix, uint32_t height, uint32_t width,
                             Source source) const {
    const uint32_t col = width / RowBytes * RowBytes + chunk() * kChunk;
    const int bytes = min(static_cast<int>(width - col), kChunk);
#pragma unroll 1
    for (int i = 0; i < kTurns; ++i) {
      if (!has(i)) continue;
      uint8_t* const target = rows + own_offset(i);
      const uint32_t row = source(own_row() + i * kRowsAtOnce);
      const uint8_t* const first = start_of(matrix, row) + col;
      // compute-sanitizer counts a partial copy as a read of the whole chunk, so another row must follow.
      if (bytes == kChunk || (bytes > 0 && matrix.row_stride > 0 && row + 1 < height)) {
        start_partial_copy(target, first, bytes);
      } else {
        *reinterpret_cast<uint4*>(target) = {};
#pragma unroll 1
        for (int byte = 0; byte < bytes; ++byte) target[byte] = first[byte];
      }
    }
  }

  // A thread widens the chunks that it copied, so it needs no barrier after waiting for them.
  template <class Multiplier>
  __device__ void widen(uint8_t* rows) const {
    uint4 codes[kTurns];
#pragma unroll
    for (int i = 0; i < kTurns; ++i) codes[i] = *reinterpret_cast<const uint4*>(rows + own_offset(i));
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const auto [fours] = Multiplier::prepare(Activations{codes[i].x, codes[i].y, codes[i].z, codes[i].w});
      uint8_t* const first = rows + own_offset(i);
      *reinterpret_cast<uint4*>(first) = {fours[0].x, fours[1].x, fours[2].x, fours[3].x};
      *reinterpret_cast<uint4*>(first + Rows * RowBytes) = {fours[0].y, fours[1].y, fours[2].y, fours[3].y};
    }
  }

 private:
  static constexpr int kChunks = RowBytes / kChunk, kRowsAtOnce = Threads / kChunks,
                       kTurns = Rows / kRowsAtOnce;
  static_assert(Threads % kChunks == 0 && kRowsAtOnce % (F == Form::kFloats ? 4 : 8) == 0 &&
                Rows % kRowsAtOnce == 0);

  __device__ uint32_t own_offset(int turn) const { return offset_ + turn * kRowsAtOnce * RowBytes; }
  __device__ static int chunk() { return threadIdx.x % kChunks; }
  __device__ static int own_row() { return threadIdx.x / kChunks; }

  __device__ bool has(int turn) const { return turn * kRowsAtOnce < rows_left_; }

  __device__ static const uint8_t* start_of(const Matrix& matrix, uint32_t row) {
    const uint32_t stride = matrix.row_stride * (F == Form::kFloats ? 2 : 1);
    return static_cast<const uint8_t*>(matrix.data) + uint64_t{stride} * row;
  }

  const uint32_t offset_;
  const int rows_left_;
  const uint8_t* sources_[kTurns];
};

}  // namespace fp8mm::cuda::sm80

// Lists the columns in which some row of a tile's a is not zero. The blocks of a cluster take turns along k,
// a cache line of a each, so that they get equal work even where the needed columns lie together.
#pragma once

#include "backends/cuda/selective/tile.cuh"

namespace fp8mm::cuda::selective {

inline constexpr int kThreadCols = 16;
// The columns that a block scans before it multiplies.
inline constexpr int kRoundCols = kThreads * kThreadCols;

struct Needed {
  alignas(8) uint16_t offsets[kRoundCols];  // From the round's first column.
  int by_warp[kWarps];
};
static_assert(kRoundCols * kMaxCluster <= UINT16_MAX);

// A thread has `Loads` runs in flight.
template <class Bits, int Loads>
class Scanner {
 public:
  __device__ Scanner(const Gemm& gemm, const Tile& tile, uint32_t first_col)
      : gemm_(gemm), tile_(tile), first_col_(first_col) {}

  // Fills `needed`, and must be called by the whole block. Returns the list's length.
  __device__ int list(Needed& needed) const {
    const uint32_t mask = look();
    const int own = __popc(mask), in_warp = running_sum(own);
    if (lane_index() == kWarpThreads - 1) needed.by_warp[warp_index()] = in_warp;
    __syncthreads();
    int place = in_warp - own, count = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp < warp_index()) place += needed.by_warp[warp];
      count += needed.by_warp[warp];
    }
#pragma unroll
    for (int i = 0; i < kThreadCols; ++i) {
      if (mask >> i & 1) needed.offsets[place++] = offset(i / kRunCols) + i % kRunCols;
    }
    __syncthreads();
    return count;
  }

 private:
  static constexpr int kRunCols = kRunBytes / sizeof(Bits), kRuns = kThreadCols / kRunCols;

  __device__ uint32_t offset(int run) const {
    const uint32_t line = (run * kThreads + threadIdx.x) / kLineRuns * tile_.blocks + tile_.rank;
    return (line * kLineRuns + threadIdx.x % kLineRuns) * kRunCols;
  }

  // -0 is zero, but the fnuz formats use its code for NaN.
  __device__ bool is_nonzero(uint32_t bits) const {
    constexpr uint32_t kAll = Bits(~0u);
    const bool fnuz = sizeof(Bits) == 1 && format_of(gemm_.a.type).fnuz;
    return bits & (fnuz ? kAll : kAll >> 1);
  }

  // A bit for each of this thread's columns, set if some row of the tile is not zero there.
  __device__ uint32_t look() const {
    constexpr int kRows = Loads / kRuns;
    const Matrix& a = gemm_.a;
    const uint32_t k = gemm_.k;
    const bool aligned = a.col_stride == 1 && k % kRunCols == 0 &&
                         (reinterpret_cast<uintptr_t>(a.data) | a.row_stride * sizeof(Bits)) % kRunBytes == 0;
    if (!aligned) return look_by_element();

    Run seen[kRuns] = {};
    const Bits* source = element<Bits>(a, tile_.first_row, 0) + first_col_;
#pragma unroll 1
    for (int row = 0; row < tile_.rows; row += kRows) {
      Run runs[kRows][kRuns] = {};
#pragma unroll
      for (int i = 0; i < kRows; ++i, source += a.row_stride) {
#pragma unroll
        for (int j = 0; j < kRuns; ++j) {
          if (row + i < tile_.rows && first_col_ + offset(j) < k)
            runs[i][j] = *reinterpret_cast<const Run*>(source + offset(j));
        }
      }
#pragma unroll
      for (int i = 0; i < kRows * kRuns; ++i) {
#pragma unroll
        for (int w = 0; w < Run::kWords; ++w) seen[i % kRuns].words[w] |= runs[i / kRuns][i % kRuns].words[w];
      }
    }
    uint32_t mask = 0;
#pragma unroll
    for (int i = 0; i < kThreadCols; ++i) {
      const int byte = i % kRunCols * sizeof(Bits);
      mask |= is_nonzero(seen[i / kRunCols].words[byte / 4] >> byte % 4 * 8) << i;
    }
    return mask;
  }

  __device__ uint32_t look_by_element() const {
    uint32_t mask = 0;
#pragma unroll 1
    for (int i = 0; i < kThreadCols; ++i) {
      const uint32_t col = first_col_ + offset(i / kRunCols) + i % kRunCols;
      if (col >= gemm_.k) break;
      uint32_t seen = 0;
#pragma unroll 4
      for (int row = 0; row < tile_.rows; ++row) seen |= *element<Bits>(gemm_.a, tile_.first_row + row, col);
      mask |= is_nonzero(seen) << i;
    }
    return mask;
  }

  const Gemm& gemm_;
  const Tile& tile_;
  const uint32_t first_col_;
};

}  // namespace fp8mm::cuda::selective

// A warp's quarter of a tile of d.
#pragma once

#include "backends/cuda/general/slices.cuh"
#include "backends/cuda/mma.cuh"

namespace fp8mm::cuda::general {

using Totals = float[kTile][kPitch];

class Sums {
 public:
  // Adds the product of two slices, times a factor for each row of a and of b.
  __device__ void add(const Slice& a, const Slice& b, const float* a_factors, const float* b_factors,
                      int length) {
    const int lane = lane_index();
    float partial[kDown][kAcross][kMmaSums] = {};
#pragma unroll
    for (int k = 0; k < kTile; k += kStep) {
      if (k >= length) break;
      uint32_t a_parts[kDown][4];
#pragma unroll
      for (int i = 0; i < kDown; ++i)
        load_matrices(a_parts[i], &a[first_row() + i * kMmaRows + lane % 16][k + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < kAcross; j += 2) {
        uint32_t b_parts[4];
        load_matrices(b_parts, &b[first_col() + (j + lane / 16) * kMmaCols + lane % 8][k + (lane & 8)]);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          mma_float16(partial[i][j], a_parts[i], b_parts[0], b_parts[1]);
          mma_float16(partial[i][j + 1], a_parts[i], b_parts[2], b_parts[3]);
        }
      }
    }
    for_each([&](int i, int j, int e, int row, int col) {
      sums_[i][j][e] = fmaf(partial[i][j][e] * a_factors[row], b_factors[col], sums_[i][j][e]);
    });
  }

  __device__ void store(Totals& totals) const {
    for_each([&](int i, int j, int e, int row, int col) { totals[row][col] = sums_[i][j][e]; });
  }

 private:
  static constexpr int kSide = kTile / 2, kDown = kSide / kMmaRows, kAcross = kSide / kMmaCols, kStep = 16;

  __device__ static int first_row() { return warp_index() / 2 * kSide; }
  __device__ static int first_col() { return warp_index() % 2 * kSide; }

  // Gives `body` the indices of each of this thread's sums, and its row and column in the tile.
  template <class Body>
  __device__ static void for_each(Body body) {
#pragma unroll
    for (int index = 0; index < kDown * kAcross * kMmaSums; ++index) {
      const int i = index / kMmaSums / kAcross, j = index / kMmaSums % kAcross, e = index % kMmaSums;
      body(i, j, e, first_row() + i * kMmaRows + e / 2 * 8 + lane_index() / 4,
           first_col() + j * kMmaCols + lane_index() % 4 * 2 + e % 2);
    }
  }

  float sums_[kDown][kAcross][kMmaSums] = {};
};

}  // namespace fp8mm::cuda::general

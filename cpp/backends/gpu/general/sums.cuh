// The two ways in which a block multiplies slices: on the tensor cores for an FP8 a, and in float32 for a
// float one.
#pragma once

#include "backends/gpu/general/slices.cuh"
#include "vendor/square.cuh"

namespace fp8mm::gpu::general {

using Totals = float[kTile][kPitch];

// A warp's part of a tile of d: one of its four squares, or two where warps are twice as wide.
class CodeSums {
 public:
  using APart = SlicePart;

  union alignas(kRunBytes) Shared {
    struct {
      Slice a, b;
    } slices;
    Totals totals;
  };

  __device__ CodeSums(Shared& shared, int /*rows*/) : shared_(shared) {}

  // Adds the product of two slices, times a scale for each row of a and of b.
  __device__ void add(const float* a_scales, const float* b_scales, int length) {
    Square partial[kSquares];
#pragma unroll
    for (int k = 0; k < kTile; k += Square::kStep) {
      if (k >= length) break;
#pragma unroll
      for (int s = 0; s < kSquares; ++s)
        partial[s].add(shared_.slices.a + first_row(s), shared_.slices.b + first_col(s), k);
    }
    for_each([&](int s, int i, int row, int col) {
      sums_[s][i] = fmaf(partial[s][i] * a_scales[row], b_scales[col], sums_[s][i]);
    });
  }

  __device__ void finish() const {
    for_each([&](int s, int i, int row, int col) { shared_.totals[row][col] = sums_[s][i]; });
  }

 private:
  static constexpr int kAcross = kTile / Square::kSide;
  static constexpr int kSquares = kAcross * kAcross / (kThreads / kWarpThreads);

  __device__ static int first_row(int s) { return (warp_index() * kSquares + s) / kAcross * Square::kSide; }
  __device__ static int first_col(int s) { return (warp_index() * kSquares + s) % kAcross * Square::kSide; }

  // Gives `body` the indices of each of this thread's sums, and its row and column in the tile.
  template <class Body>
  __device__ static void for_each(Body body) {
#pragma unroll
    for (int index = 0; index < kSquares * Square::kSums; ++index) {
      const int s = index / Square::kSums, i = index % Square::kSums;
      body(s, i, first_row(s) + Square::row(i), first_col(s) + Square::col(i));
    }
  }

  Shared& shared_;
  float sums_[kSquares][Square::kSums] = {};
};

// A thread computes one column of the tile, in every second row. It keeps that column's slice of b in
// registers, and the sums in shared memory.
class FloatSums {
 public:
  using APart = FloatSlicePart;

  struct alignas(kRunBytes) Shared {
    struct {
      FloatSlice a;
      Slice b;
    } slices;
    Totals totals;
  };

  __device__ FloatSums(Shared& shared, int rows) : shared_(shared), rows_(rows) {
    for (int row = first_row(); row < rows_; row += kRowStep) shared_.totals[row][col()] = 0.0f;
  }

  // The slices are zero past their length.
  __device__ void add(const float* /*a_scales*/, const float* b_scales, int /*length*/) {
    float b[kTile];
#pragma unroll
    for (int k = 0; k < kTile; ++k) b[k] = static_cast<float>(shared_.slices.b[col()][k]);
#pragma unroll 1
    for (int row = first_row(); row < rows_; row += kRowStep) {
      float parts[4] = {};
#pragma unroll
      for (int k = 0; k < kTile; ++k) parts[k % 4] = fmaf(shared_.slices.a[row][k], b[k], parts[k % 4]);
      float& total = shared_.totals[row][col()];
      total = fmaf((parts[0] + parts[1]) + (parts[2] + parts[3]), b_scales[col()], total);
    }
  }

  __device__ void finish() const {}

 private:
  static constexpr int kRowStep = kThreads / kTile;

  __device__ static int first_row() { return threadIdx.x / kTile; }
  __device__ static int col() { return threadIdx.x % kTile; }

  Shared& shared_;
  const int rows_;
};

}  // namespace fp8mm::gpu::general

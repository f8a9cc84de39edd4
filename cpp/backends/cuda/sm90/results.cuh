// A thread's finished values of one patch, before they leave its registers.
#pragma once

#include "backends/cuda/sm90/block.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "core/epilogue.hpp"

namespace fp8mm::cuda::sm90 {

// Makes NaN of an infinity. fmaxf ignores that, and the encoding keeps it.
__device__ inline float nan_unless_finite(float value) { return fmaf(value, 0.0f, value); }

// A warp's values are squares of 8x8, of which each thread holds two neighbours along m. Positions count
// elements of d, so a gate has halved those along the weights.
template <class C, bool Gated>
struct Results {
  static constexpr int kSquares = C::kChunkFragments * (Gated ? 1 : 2);
  static constexpr int kWarpSquares = Gated && !C::kTransposed ? 1 : 2;  // A warp's squares along n.
  static constexpr Origin kWarpSize{8 * kSquares / kWarpSquares, 8 * kWarpSquares};

  float2 pairs[kSquares];

  __device__ static Origin square(unsigned index) {
    return {static_cast<int>(index / kWarpSquares * 8), static_cast<int>(index % kWarpSquares * 8)};
  }
  // The position in the patch of the first value of pairs[0].
  __device__ static Origin first(const MathThread& thread) {
    return {thread.m(), static_cast<int>(8 * kWarpSquares * thread.warp + thread.lane / 4)};
  }
  __device__ void add(int index, float2 residual) {
    pairs[index] = {finish(FP8MM_NO_ACTIVATION, pairs[index].x, 0, residual.x),
                    finish(FP8MM_NO_ACTIVATION, pairs[index].y, 0, residual.y)};
  }
};

}  // namespace fp8mm::cuda::sm90

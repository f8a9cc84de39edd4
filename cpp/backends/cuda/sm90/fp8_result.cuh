// A result in e4m3 with 1x128 scales, from a transposed kernel. There a row of d lies within four
// neighbouring lanes. They park a block's values in shared memory while they find its amax, and then each
// encodes eight neighbours. Only a warp's own lanes meet, so this needs no barrier.
#pragma once

#include "backends/cuda/sm90/results.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class Fp8Result {
 public:
  __device__ Fp8Result(const Block<C>& block, const MathThread& thread)
      : thread_(thread), parked_(reinterpret_cast<float4*>(block.patch(0, 0))) {}

  // The patches of one strip must come in order. `at` is this one's place in the tile's part of d.
  template <bool Gated>
  __device__ void take(const Results<C, Gated>& values, const Target& target, Place at) {
    constexpr int kFragments = Results<C, Gated>::kSquares / 2;
    const unsigned first = static_cast<unsigned>(at.col) % kScaleBlockK / kFragmentRows;
    const int cols = target.cols - at.col;
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const float2 top = values.pairs[2 * i], bottom = values.pairs[2 * i + 1];
      const float4 four{nan_unless_finite(top.x), nan_unless_finite(top.y), nan_unless_finite(bottom.x),
                        nan_unless_finite(bottom.y)};
      parked(first + i, thread_.in_tile()) = four;
      if (i * kFragmentRows < cols) {
        amax_ = {fmaxf(amax_.x, fmaxf(fabsf(four.x), fabsf(four.y))),
                 fmaxf(amax_.y, fmaxf(fabsf(four.z), fabsf(four.w)))};
      }
    }
    if (first + kFragments == kBlockFragments)
      encode_block(target, {at.row + thread_.n(), at.col & -kScaleBlockK});
  }

 private:
  static constexpr int kBlockFragments = kScaleBlockK / kFragmentRows, kRowLanes = 4;

  // The four lanes of a row read four fragments at once, so those are shifted against each other.
  __device__ float4& parked(unsigned fragment, unsigned thread) const {
    return parked_[fragment * C::kTileThreads + (thread ^ fragment % kRowLanes)];
  }

  __device__ static float scale_of(float amax) {
    amax = fmaxf(amax, shuffle_xor(amax, 1));
    return scale_for(fmaxf(amax, shuffle_xor(amax, 2)), INFINITY, false, format_of(FP8MM_E4M3));
  }

  // This thread's rows are at.row and the one eight below it.
  __device__ void encode_block(const Target& target, Place at) {
    const float2 scale{scale_of(amax_.x), scale_of(amax_.y)}, inverse{1.0f / scale.x, 1.0f / scale.y};
    const unsigned own = thread_.lane % kRowLanes;
    const int rows = target.rows - at.row, cols = target.cols - at.col;
    store_if(own < 2 && 8 * static_cast<int>(own) < rows && cols > 0,
             element<float>(target.beside, at.row + 8 * own, at.col / kScaleBlockK), own ? scale.y : scale.x);
    uint8_t *top = element<uint8_t>(target.d, at.row, at.col), *bottom = top + 8 * target.d.row_stride;
    __syncwarp();
#pragma unroll 2
    for (int fragment = own; fragment < kBlockFragments; fragment += kRowLanes) {
      uint64_t top_codes = 0, bottom_codes = 0;
#pragma unroll
      for (int lane = 0; lane < kRowLanes; ++lane) {
        const float4 four = parked(fragment, thread_.in_tile() - own + lane);
        top_codes |= uint64_t{encode_pair<true>(four.x * inverse.x, four.y * inverse.x)} << 16 * lane;
        bottom_codes |= uint64_t{encode_pair<true>(four.z * inverse.y, four.w * inverse.y)} << 16 * lane;
      }
      const int col = fragment * kFragmentRows;
      if (col < cols && rows > 0) *reinterpret_cast<uint64_t*>(top + col) = top_codes;
      if (col < cols && rows > 8) *reinterpret_cast<uint64_t*>(bottom + col) = bottom_codes;
    }
    __syncwarp();
    amax_ = {};
  }

  const MathThread& thread_;
  float4* const parked_;
  float2 amax_ = {};
};

}  // namespace fp8mm::cuda::sm90

// The scales of 2:4 hidden values, which change every kSparseHiddenBlock columns. A thread needs those of
// only two rows, so it reads them itself, a block ahead. For any other 2:4 activations, every scale here
// is 1.
//
// An accurate kernel applies them as it promotes. A fast one has no registers for partial sums. It keeps its
// sums in units of the current block's scale, and converts them to the next block's in place.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90/scheduler.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class SparseScales {
 public:
  __device__ void start(const Block<C>& block, const MathThread& thread, const TileScheduler<C>& tiles) {
    static_assert(C::kStrips == 1 && (C::kFast || C::kK == kSparseHiddenBlock));
    const Matrix& scales = block.params.sparse_scale;
    *this = {};  // This frees the registers between tiles.
    if (!scales.type) return;
    const int first = block.first_k_tile(), row = tiles.work().at.n + thread.group * kMmaN + thread.n();
    last_ = tiles.k_tiles() - 1;
    due_ = min(kStages - 1 - first % kStages, last_);
    wait_for_previous_kernel();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      next_address_[i] = element<float>(scales, min(row + 8 * i, block.extent().row - 1), first / kStages);
      largest_[i] = current_[i] = *next_address_[i];
    }
    fetch();
  }

  // The scale of the current block, for this thread's sum number `index`.
  __device__ float of_sum(int index) const { return current_[index / 2 % 2]; }

  // Moves on from stage `k` of a fast kernel, while its wgmmas still run. Returns whether a block ends there.
  // Then convert() must follow them.
  __device__ bool prepare_conversion(int k) {
    if (k != due_) return false;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      largest_[i] = fmaxf(largest_[i], next_[i]);
      // After the last stage, the unit becomes 1.
      const float unit = k == last_ ? 1.0f : fmaxf(next_[i], largest_[i] * kLeastShare);
      ratios_[i] = __fdividef(current_[i], unit);
      current_[i] = unit;
    }
    pin(ratios_);
    leave_block(k);
    return true;
  }

  __device__ void convert(typename C::Sums& sums) const {
    pin(sums);
#pragma unroll
    for (int i = 0; i < C::kM / 2; ++i) sums[0][i] *= ratios_[i / 2 % 2];
    pin(sums);
  }

  // Moves on from stage `k` of an accurate kernel.
  __device__ void advance(int k) {
    if (due_ < 0) return;
    current_[0] = next_[0], current_[1] = next_[1];
    leave_block(k);
  }

 private:
  static constexpr int kStages = kSparseHiddenBlock / C::kK;  // The stages of one block.
  // A scale is raised to this share of the largest before it, or else the sums could overflow in its units.
  // That changes values by far less than a scale for the whole row would.
  static constexpr float kLeastShare = 0x1p-64f;

  __device__ void fetch() {
#pragma unroll
    for (int i = 0; i < 2; ++i) next_[i] = from_bits(load_if<4>(due_ < last_, ++next_address_[i], 0));
  }

  __device__ void leave_block(int k) {
    due_ = min(k + kStages, last_);
    fetch();
  }

  const float* next_address_[2] = {};
  float current_[2] = {1.0f, 1.0f}, next_[2] = {}, largest_[2] = {}, ratios_[2] = {};
  int due_ = -1, last_ = -1;  // The last stage of the block, and of the tile; or -1 without scales.
};

}  // namespace fp8mm::cuda::sm90

// A warp group's walk along k: it multiplies each stage of the ring and hands the stage back.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/block.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class Mainloop {
 public:
  __device__ Mainloop(const Block<C>& block, const MathThread& thread)
      : block_(block),
        k_tiles_(block.k_tiles()),
        first_b_(describe(block.b_tile(0) + thread.group * C::kStrips * kMmaN * kSliceK)),
        first_a_(describe(block.a_tile(0))),
        sharer_(thread.lane < block.plan.cluster.sharers()
                    ? block.first_sharer() + static_cast<int>(thread.lane)
                    : -1) {}

  __device__ void multiply(typename C::Sums& sums, bool last_work) {
#pragma unroll
    for (auto& strip : sums) {
#pragma unroll
      for (float& sum : strip) sum = 0.0f;
    }
    pin(sums);
    const int handover = last_work ? max(k_tiles_ - 1 - block_.plan.lead, 0) : -1;
    int previous = -1;
    Partials partials = {};
#pragma unroll 1
    for (int k = 0; k < k_tiles_; ++k, cursor_.advance(block_.plan.stages)) {
      block_.control().full[cursor_.stage].wait(cursor_.phase);
      if (k == handover) let_next_kernel_start();
      if constexpr (C::kFast) {
        accumulate(sums, previous);
      } else if constexpr (kRunsAhead) {
        promote_behind(sums[0], partials);
      } else {
        promote(sums, partials);
      }
      previous = cursor_.stage;
    }
    if constexpr (kRunsAhead && C::kFast) {
      cute::warpgroup_wait<0>();
      release(previous);
    } else if constexpr (kRunsAhead) {
      add(sums[0], partials[1]);
    }
    pin(sums);
  }

 private:
  static constexpr int kSliceSteps = kSliceK / kMmaK;
  // Several groups fill each other's gaps. One alone keeps the tensor cores busy only by running ahead, which
  // a tile too narrow to occupy them doesn't need.
  static constexpr bool kRunsAhead = C::kGroups == 1 && (C::kFast || (C::kM >= kMmaN && C::kSlices == 2));

  using Strip = float[C::kM / 2];
  using Partials = Strip[C::kSlices];

  __device__ uint64_t descriptor(uint64_t first, int row, int step) const {
    const int bytes = row * kSliceK + step * kMmaK;
    return advanced(first, cursor_.stage * (C::kStageBytes / kDescriptorUnit) + bytes / kDescriptorUnit);
  }
  __device__ uint64_t a_at(int slice, int step) const { return descriptor(first_a_, slice * C::kM, step); }
  __device__ uint64_t b_at(int strip, int slice, int step) const {
    return descriptor(first_b_, slice * C::kN + strip * kMmaN, step);
  }

  // Every block that loads into this stage has to hear that it is free.
  __device__ void release(int stage) const { block_.control().empty[stage].arrive(sharer_, sharer_ >= 0); }

  __device__ void accumulate(typename C::Sums& sums, int previous) const {
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < C::kSlices * kSliceSteps; ++i) {
      const int slice = i / kSliceSteps, step = i % kSliceSteps;
#pragma unroll
      for (int strip = 0; strip < C::kStrips; ++strip) {
        wgmma<C::kAFormat>(sums[strip], b_at(strip, slice, step), a_at(slice, step), true);
      }
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<kRunsAhead>();
    if (!kRunsAhead || previous >= 0) release(kRunsAhead ? previous : cursor_.stage);
  }

  // Starts summing each of Count slices into its own partial.
  template <int Count>
  __device__ void start(Partials& partials, int strip, int first_slice) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) pin(partials[first_slice + i]);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < Count * kSliceSteps; ++i) {
      // Slices take turns, so that a wgmma needn't wait for the one before.
      const int slice = first_slice + i % Count, step = i / Count;
      wgmma<C::kAFormat>(partials[slice], b_at(strip, slice, step), a_at(slice, step), step > 0);
    }
    cute::warpgroup_commit_batch();
  }

  __device__ static void add(Strip& sums, Strip& partial) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < C::kM / 2; ++i) sums[i] += partial[i];
    pin(sums);
  }

  // The tensor cores sum one slice, and float32 additions do the rest. While one group adds, another
  // multiplies.
  __device__ void promote(typename C::Sums& sums, Partials& partials) const {
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip) {
      start<C::kSlices>(partials, strip, 0);
      cute::warpgroup_wait<0>();
      if (strip == C::kStrips - 1) release(cursor_.stage);
#pragma unroll
      for (Strip& partial : partials) add(sums[strip], partial);
    }
  }

  // The same sums from one group, which adds each slice while the next is multiplied. Nothing may be in
  // flight when the loop turns, or the compiler serialises every wgmma.
  __device__ void promote_behind(Strip& sums, Partials& partials) const {
    static_assert(C::kStrips == 1);
    start<1>(partials, 0, 0);
    add(sums, partials[1]);
    start<1>(partials, 0, 1);
    cute::warpgroup_wait<1>();
    add(sums, partials[0]);
    cute::warpgroup_wait<0>();
    release(cursor_.stage);
  }

  const Block<C>& block_;
  const int k_tiles_;
  const uint64_t first_b_, first_a_;  // Descriptors of stage 0.
  const int sharer_;                  // The block that this thread tells of a free stage, or -1.
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

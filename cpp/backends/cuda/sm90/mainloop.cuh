// A warp group's walk along k: it multiplies each stage of the ring and hands the stage back.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/factors.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class Mainloop {
 public:
  __device__ Mainloop(const Block<C>& block, const MathThread& thread)
      : block_(block),
        thread_(thread),
        factors_(block, thread),
        sharer_(thread.lane < block.plan.cluster.sharers()
                    ? block.first_sharer() + static_cast<int>(thread.lane)
                    : -1),
        b_(describe(block.b_tile(0) + thread.group * C::kStrips * kMmaN * C::kBBoxBytes, C::kBBoxBytes)),
        a_(describe(block.a_tile(0), kSliceK)) {}

  __device__ void multiply(typename C::Sums& sums, int k_tiles, bool last_work) {
#pragma unroll
    for (auto& strip : sums) {
#pragma unroll
      for (float& sum : strip) sum = 0.0f;
    }
    pin(sums);
    k_tiles_ = k_tiles;
    handover_ = last_work ? max(k_tiles - 1 - block_.plan.lead, 0) : -1;
    int previous = -1;
#pragma unroll 1
    for (int k = 0; k < k_tiles; ++k) {
      const int stage = cursor_.stage;
      if (!is_full_) block_.control().full[stage].wait(cursor_.phase);
      if constexpr (C::kFast) {
        accumulate(sums);
        move_on(k);
        cute::warpgroup_wait<kRunsAhead>();
        if (!kRunsAhead || previous >= 0) release(kRunsAhead ? previous : stage);
        previous = stage;
      } else {
#pragma unroll
        for (int strip = 0; strip < C::kStrips; ++strip) promote(sums[strip], strip, k);
      }
    }
    if constexpr (kRunsAhead) {
      cute::warpgroup_wait<0>();
      if (previous >= 0) release(previous);
    }
    pin(sums);
  }

 private:
  static constexpr int kSteps = C::kBRowBytes / kMmaK;  // The wgmmas of one strip in one stage.
  static constexpr int kStepCols = C::kK / kSteps;      // Of a.
  static constexpr int kPartialSteps = kSliceK / kMmaK;
  // Several groups fill each other's gaps. One alone keeps the tensor cores busy only by running a stage
  // ahead.
  static constexpr bool kRunsAhead = C::kFast && C::kGroups == 1;

  using Strip = float[C::kM / 2];
  using Meta = uint32_t[kSteps];

  // The loop's bookkeeping, done while the stage's last wgmmas run, where it doesn't delay the next ones.
  __device__ void move_on(int k) {
    constexpr int kStep = C::kStageBytes / kDescriptorUnit;
    if (k == handover_) let_next_kernel_start();
    cursor_.advance(block_.plan.stages);
    const int step = cursor_.stage ? kStep : (1 - block_.plan.stages) * kStep;
    b_ = advanced(b_, step);
    a_ = advanced(a_, step);
    is_full_ = block_.control().full[cursor_.stage].test_wait(cursor_.phase);
  }

  // A stage holds each operand as boxes of Rows x BoxBytes.
  template <int Rows, int BoxBytes>
  __device__ static uint64_t descriptor(uint64_t first, int row, int col) {
    return advanced(first, ((col / BoxBytes * Rows + row) * BoxBytes + col % BoxBytes) / kDescriptorUnit);
  }

  __device__ void issue(Strip& sums, const Meta& meta, int strip, int step, bool accumulate) const {
    wgmma<C>(sums, descriptor<C::kN, C::kBBoxBytes>(b_, strip * kMmaN, step * kMmaK),
             descriptor<C::kM, kSliceK>(a_, 0, step * kStepCols), meta[step], accumulate);
  }

  // In each step, a thread supplies the nibbles of half of one row.
  __device__ void read_meta(Meta& meta, int strip) const {
    if constexpr (C::kSparse) {
      const int row = thread_.n() + 8 * (thread_.lane % 2), half = thread_.lane / 2 % 2;
      const auto* words = reinterpret_cast<const uint32_t*>(
          block_.meta(cursor_.stage, thread_.group * C::kStrips + strip) + row * kMetaBytes);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        meta[step] = words[step / 2 * kMmaN * kMetaBytes / sizeof(uint32_t) + step % 2 * 2 + half];
        cute::warpgroup_fence_operand(meta[step]);
      }
    }
  }

  // Every block that loads into this stage has to hear that it is free.
  __device__ void release(int stage) const { block_.control().empty[stage].arrive(sharer_, sharer_ >= 0); }

  __device__ void accumulate(typename C::Sums& sums) const {
    Meta meta[C::kStrips] = {};
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip) read_meta(meta[strip], strip);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int strip = 0; strip < C::kStrips; ++strip) issue(sums[strip], meta[strip], strip, step, true);
    }
    cute::warpgroup_commit_batch();
  }

  // The tensor cores sum 128 products, and float32 additions do the rest. While one group adds, another
  // multiplies.
  __device__ void promote(Strip& sums, int strip, int k) {
    const int stage = cursor_.stage;
    const bool last_strip = strip == C::kStrips - 1;
    Strip partials[C::kPartials];
    Meta meta = {};
    read_meta(meta, strip);
    pin(partials);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      // The partials take turns, so that a wgmma needn't wait for the one before.
      const int partial = i % C::kPartials, step = i / C::kPartials;
      issue(partials[partial], meta, strip, partial * kPartialSteps + step, step > 0);
    }
    cute::warpgroup_commit_batch();

    SliceFactors<C> factors[C::kPartials];
    if constexpr (C::kBlockScales) {
      if (strip == 0) factors_.begin(k);
#pragma unroll
      for (int p = 0; p < C::kPartials; ++p) factors[p] = factors_.read(strip, p);
      if (last_strip) factors_.end(k == k_tiles_ - 1);
    }
    if (last_strip) move_on(k);

    cute::warpgroup_wait<0>();
    pin(partials);
    if (last_strip) release(stage);
#pragma unroll
    for (int p = 0; p < C::kPartials; ++p) {
#pragma unroll
      for (int i = 0; i < C::kM / 2; ++i)
        sums[i] = fmaf(partials[p][i], C::kBlockScales ? factors[p].of(i) : 1.0f, sums[i]);
    }
    pin(sums);
  }

  const Block<C>& block_;
  const MathThread& thread_;
  Factors<C> factors_;
  const int sharer_;  // The block that this thread tells of a free stage, or -1.
  Cursor cursor_;
  uint64_t b_, a_;        // Descriptors of the cursor's stage.
  bool is_full_ = false;  // That stage is already known to be.
  int k_tiles_ = 0;
  int handover_ = -1;  // The k tile at which the next kernel may start.
};

}  // namespace fp8mm::cuda::sm90

// A warp group's loop along k: it multiplies each stage of the ring and hands the stage back.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/block_scales.cuh"
#include "backends/cuda/sm90/sparse_scales.cuh"
#include "backends/cuda/sm90/turns.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class Mainloop {
 public:
  __device__ Mainloop(const Block<C>& block, const MathThread& thread, unsigned side)
      : block_(block),
        thread_(thread),
        scales_(block, thread),
        turn_(block.control().mainloop_turn, side),
        alternation_(thread.group),
        sharer_(thread.lane < block.plan.cluster.sharers()
                    ? block.first_sharer() + static_cast<int>(thread.lane)
                    : -1) {
    point();
    alternation_.begin();
  }

  // In a kernel that alternates, this must precede multiply(). It issues the tile's first wgmmas, which need
  // only the partial sums, so an epilogue may come between the two. If the tile has no stages or the group is
  // idle, their result is dropped.
  __device__ __forceinline__ void start(const TileScheduler<C>& tiles) {
    if (tiles.has_stages()) block_.control().full[cursor_.index].wait(cursor_.phase);
    with_formats([&]<int Formats>() { issue_part<Formats>(partials_, 0); });
  }

  __device__ void end() const { alternation_.end(); }

  // An idle group has no row of this tile, and leaves the tensor cores to the others.
  __device__ __forceinline__ void multiply(typename C::Sums& sums, const TileScheduler<C>& tiles, bool idle) {
    const int k_tiles = tiles.k_tiles();
    if constexpr (C::kSparseScales) sparse_scales_.start(block_, thread_, tiles);
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip) {
#pragma unroll
      for (int i = 0; i < C::kM / 2; ++i) sums[strip][i] = 0.0f;
    }
    pin(sums);
    handover_ = tiles.is_last() ? max(k_tiles - 1 - block_.plan.lead, 0) : -1;
    running_ = -1;
    turn_.take();
    if (idle || (C::kAlternates && k_tiles == 0)) {
      pass_over(k_tiles);
    } else if (C::kTakesE5m2 || (C::kBlockScales && C::kTransposed && block_.gate_rows())) {
      with_formats([&]<int Formats>() { multiply_tile<Formats, C::kCanGate>(sums, k_tiles); });
    } else {
      multiply_tile<0, false>(sums, k_tiles);
    }
    turn_.pass();
    if constexpr (kRunsAhead) {
      cute::warpgroup_wait<0>();
      if (running_ >= 0) release(running_);
    }
    pin(sums);
  }

  // Steps over the stages of the other group's tile.
  __device__ void skip(int k_tiles) {
    cursor_.skip(k_tiles, block_.plan.stages);
    point();
  }

 private:
  static constexpr int kSteps = C::kBRowBytes / kMmaK;  // The wgmmas of one strip in one stage.
  static constexpr int kStepCols = C::kK / kSteps;      // The columns of a in each.
  static constexpr int kPartialSteps = kPromotionK / kMmaK;
  static constexpr int kPasses = C::kM / C::kMmaM;
  // Several groups on a tile fill each other's gaps. One alone keeps the tensor cores busy only by running a
  // stage ahead.
  static constexpr bool kRunsAhead = C::kFast && C::kTileGroups == 1;

  using Accumulator = float[C::kMmaM / 2];
  using Partials = Accumulator[std::max(C::kPartials, 1)];
  using Meta = uint32_t[kSteps];

  __device__ __forceinline__ void with_formats(auto&& body) const {
    if constexpr (C::kTakesE5m2) {
      const int formats = block_.params.formats;
      __builtin_expect(formats == 0, true) ? body.template operator()<0>()
      : formats == 1                       ? body.template operator()<1>()
      : formats == 2                       ? body.template operator()<2>()
                                           : body.template operator()<3>();
    } else {
      body.template operator()<0>();
    }
  }

  __device__ void point() {
    b_ = describe(block_.b_tile(cursor_.index) + thread_.group * C::kStrips * kMmaN * C::kBBoxBytes,
                  C::kBBoxBytes);
    a_ = describe(block_.a_tile(cursor_.index), kSwizzleBytes);
    const int row = thread_.n() + 8 * (thread_.lane % 2), half = thread_.lane / 2 % 2;
    meta_ = shared_address(block_.meta(cursor_.index, thread_.group * C::kStrips)) + row * kMetaBytes +
            half * sizeof(uint32_t);
  }

  // The tensor cores may be waiting for the next wgmma, so if its stage is full, one branch is all that
  // precedes it.
  template <int Formats, bool MayGate>
  __device__ __forceinline__ void multiply_tile(typename C::Sums& sums, int k_tiles) {
    k_tiles_ = k_tiles;
    if (C::kBlockScales && k_tiles > 0) scales_.await_batch();
    if constexpr (C::kAlternates) {
      alternate<Formats, MayGate>(sums);
    } else {
#pragma unroll 1
      for (int k = 0; k < k_tiles;) {
        block_.control().full[cursor_.index].wait(cursor_.phase);
#pragma unroll 1
        do {
          multiply_stage<Formats, MayGate>(sums, k);
          ++k;
        } while (can_go_on_);
      }
    }
  }

  // A group's wgmmas, additions and bookkeeping form one chain, which must fit into the time of two groups'
  // wgmmas. So all that is rare leaves the inner loop: a stage that isn't full yet, and the next batch of
  // scales, which is awaited while wgmmas run.
  template <int Formats, bool MayGate>
  __device__ __forceinline__ void alternate(typename C::Sums& sums) {
#pragma unroll 1
    for (int k = 0;;) {
#pragma unroll 1
      do {
        multiply_stage<Formats, MayGate>(sums, k);
        ++k;
        if (!can_go_on_) {
          if (k == k_tiles_) return C::kBlockScales ? scales_.end_batch(k) : void();
          block_.control().full[cursor_.index].wait(cursor_.phase);
          issue_part<Formats>(partials_, 0);
          break;
        }
        issue_part<Formats>(partials_, 0);
      } while (!scales_.fills_batch(k));
      if (scales_.fills_batch(k)) scales_.end_batch(k), scales_.await_batch();
    }
  }

  // Hands back each stage and each batch of scales unread.
  __device__ void pass_over(int k_tiles) {
    if constexpr (C::kAlternates) cute::warpgroup_wait<0>();
    if (C::kBlockScales && k_tiles > 0) scales_.await_batch();
#pragma unroll 1
    for (int k = 0; k < k_tiles; ++k) {
      block_.control().full[cursor_.index].wait(cursor_.phase);
      __syncwarp();
      if (k > 0) alternation_.take(), alternation_.pass();
      release(cursor_.index);
      if constexpr (C::kBlockScales) scales_.advance(k + 1, k_tiles);
      move_on(k);
    }
  }

  template <int Formats, bool MayGate>
  __device__ __forceinline__ void multiply_stage(typename C::Sums& sums, int k) {
    if constexpr (C::kSparse && kRunsAhead) {
      // A strip's metadata may be replaced only once its wgmmas have ended. So each strip has registers of
      // its own for that, and the group runs only a strip ahead.
      static_assert(C::kStrips == 2);
      const int stage = cursor_.index;
      accumulate<Formats, 0, 1>(sums);
      cute::warpgroup_wait<1>();
      if (running_ >= 0) release(running_);
      accumulate<Formats, 1, 2>(sums);
      move_on(k);
      cute::warpgroup_wait<1>();
      running_ = stage;
    } else if constexpr (C::kFast) {
      const int stage = cursor_.index;
      accumulate<Formats, 0, C::kStrips>(sums);
      move_on(k);
      const bool converts = C::kSparseScales && sparse_scales_.prepare_conversion(k);
      cute::warpgroup_wait<kRunsAhead>();
      if (!kRunsAhead || running_ >= 0) release(kRunsAhead ? running_ : stage);
      if (converts) sparse_scales_.convert(sums);
      running_ = stage;
    } else {
      ThreadScales<C> scales[C::kPartials];
#pragma unroll
      for (int part = 0; part < C::kStrips * kPasses; ++part) {
        Partials own;
        if constexpr (!C::kAlternates) issue_part<Formats>(own, part);
        promote<MayGate>(sums, C::kAlternates ? partials_ : own, scales, part, k);
      }
      if constexpr (C::kSparseScales) sparse_scales_.advance(k);
    }
  }

  // The loop's bookkeeping, done while the stage's last wgmmas run, where it doesn't delay the next ones.
  __device__ void move_on(int k) {
    constexpr int kStep = C::kStageBytes / kDescriptorUnit;
    if (k == handover_) let_next_kernel_start();
    cursor_.advance(block_.plan.stages);
    const int step = cursor_.index ? kStep : (1 - block_.plan.stages) * kStep;
    b_ = advanced(b_, step);
    a_ = advanced(a_, step);
    meta_ += step * kDescriptorUnit;
    can_go_on_ = block_.control().full[cursor_.index].test_wait(cursor_.phase) & (k + 1 < k_tiles_);
  }

  // A stage holds each operand as boxes of Rows x BoxBytes.
  template <int Rows, int BoxBytes>
  __device__ static uint64_t descriptor(uint64_t first, int row, int col) {
    return advanced(first, ((col / BoxBytes * Rows + row) * BoxBytes + col % BoxBytes) / kDescriptorUnit);
  }

  template <int Formats>
  __device__ void issue(Accumulator& sums, const Meta& meta, Origin at, int step, bool accumulate) const {
    wgmma<C, Formats>(sums, descriptor<C::kN, C::kBBoxBytes>(b_, at.n, step * kMmaK),
                      descriptor<C::kM, kSwizzleBytes>(a_, at.m, step * kStepCols), meta[step], accumulate);
  }

  // In each step, a thread supplies the nibbles of half of one row.
  __device__ void read_meta(Meta& meta, int strip) const {
    if constexpr (C::kSparse) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int sheet = strip * (C::kK / kMetaCols) + step / 2;
        const uint32_t address = meta_ + sheet * kMmaN * kMetaBytes + step % 2 * (kMetaBytes / 2);
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(meta[step]) : "r"(address) : "memory");
      }
    }
  }

  // Every block that loads into this stage has to hear that it is free.
  __device__ void release(int stage) const { block_.control().empty[stage].arrive(sharer_, sharer_ >= 0); }

  // Issues the stage's wgmmas for the strips from First up to End.
  template <int Formats, int First, int End>
  __device__ void accumulate(typename C::Sums& sums) const {
    Meta meta[C::kStrips] = {};
#pragma unroll
    for (int strip = First; strip < End; ++strip) read_meta(meta[strip], strip);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int strip = First; strip < End; ++strip)
        issue<Formats>(sums[strip], meta[strip], {0, strip * kMmaN}, step, true);
    }
    cute::warpgroup_commit_batch();
  }

  // The tensor cores sum kPromotionK products into each of the partials. A part is one wgmma's rows of a and
  // of b.
  template <int Formats>
  __device__ __forceinline__ void issue_part(Partials& partials, int part) {
    const int strip = part / kPasses, first_row = part % kPasses * C::kMmaM;
    Meta meta = {};
    read_meta(meta, strip);
    pin(partials);
    alternation_.take();
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      // The partials take turns, so that a wgmma needn't wait for the one before.
      const int partial = i % C::kPartials, step = i / C::kPartials;
      issue<Formats>(partials[partial], meta, {first_row, strip * kMmaN}, partial * kPartialSteps + step,
                     step > 0);
    }
    alternation_.pass();
    cute::warpgroup_commit_batch();
  }

  // Waits for a part's partials, and adds them to the sums in float32. While one group adds, another
  // multiplies. The first part reads the stage's scales.
  template <bool MayGate>
  __device__ __forceinline__ void promote(typename C::Sums& sums, Partials& partials, ThreadScales<C>* scales,
                                          int part, int k) {
    const int stage = cursor_.index, strip = part / kPasses, first_row = part % kPasses * C::kMmaM;
    const bool last = part == C::kStrips * kPasses - 1;
    Accumulator products[C::kPartials];
    if constexpr (C::kBlockScales) {
#pragma unroll
      for (int p = 0; p < C::kPartials && part == 0; ++p) scales[p] = scales_.read(p);
      if (part == 0) C::kAlternates ? scales_.end_stage() : scales_.advance(k + 1, k_tiles_);
    }
    if (last) move_on(k);
    if constexpr (C::kBlockScales) {
#pragma unroll
      for (int p = 0; p < C::kPartials; ++p)
        scales[p].template multiply<MayGate>(strip, first_row, products[p]);
    }
    cute::warpgroup_wait<0>();
    pin(partials);
    if (last) release(stage);
#pragma unroll
    for (int p = 0; p < C::kPartials; ++p) {
#pragma unroll
      for (int i = 0; i < C::kMmaM / 2; ++i) {
        float& sum = sums[strip][first_row / 2 + i];
        sum = fmaf(partials[p][i], C::kBlockScales ? products[p][i] : sparse_scales_.of_sum(i), sum);
      }
    }
    pin(sums);
  }

  const Block<C>& block_;
  const MathThread& thread_;
  BlockScaleReader<C> scales_;
  SparseScales<C> sparse_scales_;
  Turn<C> turn_;
  const Alternation<C> alternation_;
  const int sharer_;  // The block that this thread tells of a free stage, or -1.
  Cursor cursor_;
  Partials partials_;       // Only a kernel that alternates keeps them from one stage or tile to the next.
  uint64_t b_, a_;          // Descriptors of the cursor's stage.
  uint32_t meta_;           // Where this thread's 2:4 metadata lies in that stage.
  bool can_go_on_ = false;  // The cursor's stage belongs to this tile, and is already full.
  int k_tiles_ = 0;
  int running_ = -1;   // The stage whose wgmmas may still be running, if any.
  int handover_ = -1;  // The k tile at which the next kernel may start, or -1 if not in this tile.
};

}  // namespace fp8mm::cuda::sm90

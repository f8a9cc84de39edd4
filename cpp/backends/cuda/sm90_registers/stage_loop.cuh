// The mainloop for tiles where preparing the weights takes little time: a warp prepares a whole stage of them
// at once. The tensor cores sum one slice, and the warp adds that to its sums, times the slice's scales.
// Meanwhile the tensor cores work for the other group, or on the next slice.
#pragma once

#include "backends/cuda/sm90_registers/ring.cuh"
#include "backends/cuda/sm90_registers/wgmma.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class StageLoop {
 public:
  __device__ StageLoop(const Block<C>& block, const WeightRows<C>& rows)
      : block_(block), plan_(block.plan), ring_(block, rows) {}

  __device__ __forceinline__ void multiply(const Work& work, const WeightReader<C>& reader,
                                           typename C::Sums& sums) {
    if (work.k_tiles == 0) return;
    // The loops below share these registers, or the assembler would set some aside for each.
    Partials partials = {};
    pin(partials);
    // A wide tile has shorter loops for its usual problems.
    if constexpr (!C::kNarrow) {
      if (plan_.formats == 0 && !plan_.scales_slices)
        return sum_slices<4, kNone, true>(work, reader, partials, sums);
      if (plan_.formats == 0 && plan_.rows_share_scales && plan_.slice_steps > 1) {
        return plan_.slice_steps == 4 ? sum_slices<4, kSharedB, true>(work, reader, partials, sums)
                                      : sum_slices<2, kSharedB, true>(work, reader, partials, sums);
      }
    }
    if constexpr (!C::kWeightOnly) {
      if (!plan_.scales_slices) return sum_slices<4, kNone>(work, reader, partials, sums);
    }
    constexpr Scaling kHow = C::kWeightOnly ? kOnlyB : kBoth;
    plan_.slice_steps == 4   ? sum_slices<4, kHow>(work, reader, partials, sums)
    : plan_.slice_steps == 2 ? sum_slices<2, kHow>(work, reader, partials, sums)
                             : sum_slices<1, kHow>(work, reader, partials, sums);
  }

 private:
  // The scales that multiply a slice's sums. kSharedB is kBoth where a thread's two rows of b have one scale,
  // which then multiplies those of a beforehand. With kOnlyB there may be none.
  enum Scaling { kNone, kOnlyB, kBoth, kSharedB };

  // The slices whose sums the registers have room for.
  static constexpr int kPartials = C::kM == 16 || C::kM == 64 ? 2 : 1;
  using Partials = typename C::Sums[kPartials];
  using AScales = float[C::kM / 4];

  template <int SliceSteps, Scaling How, bool OnlyE4m3 = false>
  __device__ __forceinline__ void sum_slices(const Work& work, const WeightReader<C>& reader,
                                             Partials& partials, typename C::Sums& sums) {
    constexpr int kSlices = C::kSteps / SliceSteps;
    constexpr int kLag = std::min(kPartials, kSlices) - 1;  // The slices that start before one is added.
    constexpr bool kScalesA = How == kBoth || How == kSharedB;
    // Whether there are registers to read the next codes while wgmmas still use the weights.
    constexpr bool kReadsEarly = !C::kWeightOnly && (C::kNarrow ? C::kM != 32 : How == kNone);
    const bool scales_b = kScalesA || kSlices > 1 || (How == kOnlyB && plan_.scales_slices);
    const int lead = ring_.lead(work), formats = OnlyE4m3 ? 0 : broadcast(plan_.formats, 0);
    Codes<C> codes[C::kSteps];
    AScales a_scales;
    ring_.await();
    reader.template read<kReadsEarly>(block_.b_tile(ring_.stage()), plan_.layout, 0, codes);
    if constexpr (kScalesA) {
#pragma unroll
      for (int i = 0; i < C::kM / 4; i += 4) read_a_scales(ring_.stage(), 0, i, a_scales);
    }
#pragma unroll 1
    for (int left = work.k_tiles >> block_.is_folded(); left > 0; --left) {
      if (left == lead) let_next_kernel_start();
      const int stage = ring_.stage();
      const cute::GmmaDescriptor input = describe(block_.a_tile(stage));
      Weights<C> weights[C::kSteps];
      reader.template prepare<kReadsEarly>(codes, formats, weights);
      pin(weights);
#pragma unroll
      for (int slice = 0; slice < kSlices + kLag; ++slice) {
        if (slice < kSlices) {
          start_wgmmas<C, SliceSteps>(partials[slice % kPartials], weights + slice * SliceSteps, input,
                                      slice * SliceSteps, false, formats);
        }
        if (slice < kLag) continue;
        const int step = (slice - kLag) * SliceSteps;
        const float2 b_scales = scales_b ? ring_.b_scales(stage, step) : float2{1, 1};
        int next_stage = stage;
        if (slice == kSlices + kLag - 1) {
          // After the last stage, the same one is read again, and goes unused.
          ring_.advance();
          if (left > 1) ring_.await(), next_stage = ring_.stage();
        }
        if constexpr (How == kSharedB) {
#pragma unroll
          for (float& scale : a_scales) scale *= b_scales.x;
          pin(a_scales);
        }
        if (slice < kSlices + kLag - 1) {
          cute::warpgroup_wait<kLag>();
        } else {
          // The last wgmmas or additions hide the reading of the next stage.
          if (!kReadsEarly) cute::warpgroup_wait<0>();
          reader.template read<kReadsEarly>(block_.b_tile(next_stage), plan_.layout, 0, codes);
          if (kReadsEarly) cute::warpgroup_wait<0>();
        }
        add_slice<How>(partials[(slice - kLag) % kPartials], b_scales, a_scales, next_stage,
                       (step + SliceSteps) % C::kSteps, sums);
      }
      ring_.release(stage);
    }
  }

  // Reads four of the scales of the thread's rows of a.
  __device__ __forceinline__ void read_a_scales(int stage, int step, int first, AScales& scales) const {
    const float4 four =
        reinterpret_cast<const float4*>(block_.a_scales(stage) + step * C::kM)[first + lane_index() % 4];
    scales[first] = four.x, scales[first + 1] = four.y, scales[first + 2] = four.z,
    scales[first + 3] = four.w;
  }

  // As a's scales are used up, those of the next slice are read in their place. That spreads the reads out.
  template <Scaling How>
  __device__ __forceinline__ void add_slice(typename C::Sums& partial, float2 b_scales, AScales& a_scales,
                                            int next_stage, int next_step, typename C::Sums& sums) const {
    pin(partial);
#pragma unroll
    for (int i = 0; i < C::kM / 2; ++i) {
      const float& a_scale = a_scales[i / 4 * 2 + i % 2];
      const float scale = How == kSharedB ? a_scale : i & 2 ? b_scales.y : b_scales.x;
      sums[i] = fmaf(How == kBoth ? partial[i] * a_scale : partial[i], scale, sums[i]);
      if ((How == kBoth || How == kSharedB) && i % 8 == 7)
        read_a_scales(next_stage, next_step, i / 8 * 4, a_scales);
    }
    pin(sums);
  }

  const Block<C>& block_;
  const Plan& plan_;
  Ring<C> ring_;
};

}  // namespace fp8mm::cuda::sm90_registers

// The mainloop for tiles where widening the weights takes about as long as multiplying them. While the tensor
// cores multiply a step, the warp widens the codes of the next, and starts to read those of the one after.
#pragma once

#include "backends/cuda/sm90_registers/ring.cuh"
#include "backends/cuda/sm90_registers/weight_scales.cuh"
#include "backends/cuda/sm90_registers/wgmma.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class StepLoop {
 public:
  __device__ StepLoop(const Block<C>& block, const WeightRows<C>& rows)
      : block_(block), plan_(block.plan), ring_(block, rows) {}

  __device__ __forceinline__ void multiply(const Work& work, const WeightReader<C>& reader,
                                           typename C::Sums& sums) {
    if (work.k_tiles == 0) return;
    // The loops below share these registers, or the assembler would set some aside for each.
    typename C::Sums partial = {};
    if (!C::kSumsInPlace) pin(partial);
    if (!plan_.scales_slices) return sum<kUnscaled>(work, reader, partial, sums);
    if constexpr (C::kInput == FP8MM_BFLOAT16) {
      if (plan_.scales_weights) return sum<kPowersOfTwo>(work, reader, partial, sums);
      if constexpr (C::kSumsInPlace) return sum<kAnyScales>(work, reader, partial, sums);
    }
    if constexpr (!C::kSumsInPlace) {
      plan_.slice_steps == 4   ? sum<4>(work, reader, partial, sums)
      : plan_.slice_steps == 2 ? sum<2>(work, reader, partial, sums)
                               : sum<1>(work, reader, partial, sums);
    }
  }

 private:
  // A loop's Scaling is the number of steps in a slice, or one of these three, with which the tensor cores
  // add straight to the sums. For the last two, see weight_scales.cuh.
  static constexpr int kUnscaled = 0, kPowersOfTwo = -1, kAnyScales = -2;

  // Row-major e4m3 weights, the usual ones, have a loop without branches, unless their scales are unusual.
  template <int Scaling>
  __device__ __forceinline__ void sum(const Work& work, const WeightReader<C>& reader,
                                      typename C::Sums& partial, typename C::Sums& sums) {
    if ((Scaling == 4 || Scaling <= kUnscaled) && plan_.layout == Layout::kRowMajor && plan_.formats == 0) {
      sum_stages<Scaling>(work, reader, Layout::kRowMajor, 0, partial, sums);
    } else {
      sum_stages<Scaling>(work, reader, plan_.layout, plan_.formats, partial, sums);
    }
  }

  template <int Scaling>
  __device__ __forceinline__ void sum_stages(const Work& work, const WeightReader<C>& reader, Layout layout,
                                             int formats, typename C::Sums& partial, typename C::Sums& sums) {
    constexpr bool kSliced = Scaling > 0;
    constexpr int kSliceSteps = std::max(Scaling, 1);
    Codes<C> codes[1];
    Weights<C> weights[2][1];
    float2 scales;
    WeightScales parts;
    const auto has_scales = [](int step) {
      return Scaling == kPowersOfTwo || (Scaling == kAnyScales && step == 0);
    };
    const auto read = [&](int stage, int step) {
      reader.read(block_.b_tile(stage), layout, step, codes);
      if (has_scales(step)) scales = ring_.b_scales(stage, step);
    };
    const auto prepare = [&](int step) {
      reader.prepare(codes, formats, weights[step % 2]);
      if (has_scales(step))
        parts = Scaling == kAnyScales ? WeightScales::from(scales) : WeightScales::from_powers_of_two(scales);
      if (Scaling < kUnscaled) parts.apply_powers(weights[step % 2][0]);
      pin(weights[step % 2]);
    };
    const int lead = ring_.lead(work);
    int previous = -1;
    ring_.await();
    read(ring_.stage(), 0);
    prepare(0);
    read(ring_.stage(), 1);
    pin(sums);
    const auto multiply_stage = [&](int left) __attribute__((always_inline)) {
      if (left == lead) let_next_kernel_start();
      const int stage = ring_.stage();
      const cute::GmmaDescriptor input = describe(block_.a_tile(stage));
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
        start_wgmmas<C, 1>(kSliced ? partial : sums, weights[step % 2], input, step,
                           !kSliced || step % kSliceSteps > 0, 0);
        if (step == C::kSteps - 2) {
          ring_.advance();
          if (left > 1) ring_.await();
        }
        cute::warpgroup_wait<1>();
        if (!kSliced && step == 0) ring_.release(previous, previous >= 0);
        prepare((step + 1) % C::kSteps);
        // After the last stage, its first steps are read again, and go unused.
        read(step + 2 >= C::kSteps && left > 1 ? ring_.stage() : stage, (step + 2) % C::kSteps);
        if (kSliced && (step + 1) % kSliceSteps == 0) add_slice(partial, stage, step + 1 - kSliceSteps, sums);
      }
      kSliced ? ring_.release(stage) : void(previous = stage);
    };
    if constexpr (Scaling == kAnyScales) {
      const int block_stages = block_.gemm.b_scale.block_cols / C::kK;
      // The stages that are left of the tile, and that will be at the end of the current block of scales.
      int left = work.k_tiles, end = left + plan_.k_tiles[block_.rank()] % block_stages;
#pragma unroll 1
      do {
        const float2 units = parts.significands();
        end = max(end - block_stages, 0);
#pragma unroll 1
        do multiply_stage(left);
        while (--left > end);
        change_units(sums, units, left > 0 ? parts.significands() : float2{1, 1});
      } while (left > 0);
    } else {
#pragma unroll 1
      for (int left = work.k_tiles; left > 0; --left) multiply_stage(left);
      if (kSliced) return;
      cute::warpgroup_wait<0>();
      pin(sums);
    }
    ring_.release(previous);
  }

  __device__ __forceinline__ static void change_units(typename C::Sums& sums, float2 from, float2 to) {
    float factors[] = {divide_by_one_or_more(from.x, to.x), divide_by_one_or_more(from.y, to.y)};
    pin(factors);
    cute::warpgroup_wait<0>();
    pin(sums);
#pragma unroll
    for (int i = 0; i < C::kM / 2; ++i) sums[i] *= factors[i / 2 % 2];
    pin(sums);
  }

  __device__ __forceinline__ void add_slice(typename C::Sums& partial, int stage, int first_step,
                                            typename C::Sums& sums) const {
    const float2 scales = ring_.b_scales(stage, first_step);
    cute::warpgroup_wait<0>();
    pin(partial);
#pragma unroll
    for (int i = 0; i < C::kM / 2; ++i) sums[i] = fmaf(partial[i], i & 2 ? scales.y : scales.x, sums[i]);
    pin(sums);
  }

  const Block<C>& block_;
  const Plan& plan_;
  Ring<C> ring_;
};

}  // namespace fp8mm::cuda::sm90_registers

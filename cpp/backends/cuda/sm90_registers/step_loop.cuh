// The mainloop for tiles where widening the weights takes about as long as multiplying them. A unit of work
// is one step of one strip. While the tensor cores multiply a unit, the warp widens the codes of the next,
// and starts to read those of the one after.
#pragma once

#include "backends/cuda/sm90_registers/ring.cuh"
#include "backends/cuda/sm90_registers/wgmma.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class StepLoop {
 public:
  __device__ StepLoop(const Block<C>& block, const WeightRows<C>& rows)
      : block_(block), plan_(block.plan), rows_(rows), ring_(block, rows) {}

  __device__ __forceinline__ void multiply(const Work& work, typename C::Sums& sums) {
    if (work.k_tiles == 0) return;
    // The loops below share these registers, or the assembler would set some aside for each.
    typename C::StripSums partial = {};
    if (!C::kSumsInPlace) pin(partial);
    if (!plan_.slices_scale_b) {
      sum<kUnscaled>(work, partial, sums);
    } else if constexpr (!C::kSumsInPlace) {
      plan_.slice_steps == 4   ? sum<4>(work, partial, sums)
      : plan_.slice_steps == 2 ? sum<2>(work, partial, sums)
                               : sum<1>(work, partial, sums);
    } else if constexpr (C::kInput == FP8MM_BFLOAT16) {
      sum<kPowersOfTwo>(work, partial, sums);
    }
  }

 private:
  static constexpr int kUnits = kSteps * C::kStrips;  // The units in a stage.
  // A loop's Scaling is the number of steps in a slice, or one of these two. With either, the tensor cores
  // add straight to the sums.
  static constexpr int kUnscaled = 0, kPowersOfTwo = -1;

  // Row-major e4m3 weights, the usual ones, have a loop without branches.
  template <int Scaling>
  __device__ __forceinline__ void sum(const Work& work, typename C::StripSums& partial,
                                      typename C::Sums& sums) {
    const WeightReader<C> reader(block_, work, rows_);
    if (plan_.layout == Layout::kRowMajor && plan_.formats == 0) {
      sum_stages<Scaling>(work, reader, Layout::kRowMajor, 0, partial, sums);
    } else {
      sum_stages<Scaling>(work, reader, plan_.layout, plan_.formats, partial, sums);
    }
  }

  template <int Scaling>
  __device__ __forceinline__ void sum_stages(const Work& work, const WeightReader<C>& reader, Layout layout,
                                             int formats, typename C::StripSums& partial,
                                             typename C::Sums& sums) {
    constexpr bool kSliced = Scaling > 0;
    constexpr int kSliceSteps = std::max(Scaling, 1);
    Codes<C> codes[1];
    float2 powers;
    Weights<C> weights[2][1];
    const auto read = [&](int stage, int unit) {
      reader.read(block_.b_tile(stage), layout, unit % C::kStrips, unit / C::kStrips, codes);
      if (Scaling == kPowersOfTwo) powers = ring_.b_scales(stage, unit % C::kStrips, unit / C::kStrips);
    };
    const auto prepare = [&](Weights<C>(&target)[1]) {
      widen<C>(codes, formats, target);
      if (Scaling == kPowersOfTwo) apply_powers_of_two(powers, target[0]);
      pin(target);
    };
    const int lead = ring_.lead(work);
    int previous = -1;
    ring_.await();
    read(ring_.stage(), 0);
    prepare(weights[0]);
    read(ring_.stage(), 1);
    pin(sums);
#pragma unroll 1
    for (int left = work.k_tiles; left > 0; --left) {
      if (left == lead) let_next_kernel_start();
      const int stage = ring_.stage();
      const cute::GmmaDescriptor input = describe(block_.a_tile(stage));
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const int step = unit / C::kStrips;
        start_wgmmas<C, 1>(kSliced ? partial : sums[unit % C::kStrips], weights[unit % 2], input, step,
                           !kSliced || step % kSliceSteps > 0, 0);
        if (unit == kUnits - 2) {
          ring_.advance();
          if (left > 1) ring_.await();
        }
        cute::warpgroup_wait<1>();
        if (!kSliced && unit == 0 && previous >= 0) ring_.release(previous);
        prepare(weights[(unit + 1) % 2]);
        // After the last stage, its first units are read again, and go unused.
        read(unit + 2 >= kUnits && left > 1 ? ring_.stage() : stage, (unit + 2) % kUnits);
        if (kSliced && (step + 1) % kSliceSteps == 0)
          add_slice(partial, stage, step + 1 - kSliceSteps, sums[0]);
      }
      kSliced ? ring_.release(stage) : void(previous = stage);
    }
    if (kSliced) return;
    cute::warpgroup_wait<0>();
    pin(sums);
    ring_.release(previous);
  }

  __device__ __forceinline__ void add_slice(typename C::StripSums& partial, int stage, int first_step,
                                            typename C::StripSums& sums) const {
    const float2 scales = ring_.b_scales(stage, 0, first_step);
    cute::warpgroup_wait<0>();
    pin(partial);
#pragma unroll
    for (int i = 0; i < C::kM / 2; ++i) sums[i] = fmaf(partial[i], i & 2 ? scales.y : scales.x, sums[i]);
    pin(sums);
  }

  // An e8m0 scale only moves the exponent of a bfloat16.
  __device__ static void apply_powers_of_two(float2 scales, Weights<C>& weights) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t both = __byte_perm(to_bits(i % 2 ? scales.y : scales.x), 0, 0x3232);
      asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(weights[i]) : "r"(both));
    }
  }

  const Block<C>& block_;
  const Plan& plan_;
  const WeightRows<C>& rows_;
  Ring<C> ring_;
};

}  // namespace fp8mm::cuda::sm90_registers

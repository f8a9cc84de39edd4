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
      : block_(block), plan_(block.plan), rows_(rows), ring_(block, rows) {
    if (rows.group() == 1) end_turn();
  }

  __device__ __forceinline__ void multiply(const Work& work, typename C::Sums& sums) {
    if (work.k_tiles == 0) return;
    const WeightReader<C> reader(block_, work, rows_);
    // The three loops share these registers, or the assembler would set some aside for each.
    Partials partials = {};
    pin(partials);
    plan_.slice_steps == 4   ? sum_slices<4>(work, reader, partials, sums[0])
    : plan_.slice_steps == 2 ? sum_slices<2>(work, reader, partials, sums[0])
                             : sum_slices<1>(work, reader, partials, sums[0]);
  }

 private:
  // The slices whose sums the registers have room for.
  static constexpr int kPartials = !C::kWeightOnly || C::kM == 16 ? 2 : 1;
  using Partials = typename C::StripSums[kPartials];

  template <int SliceSteps>
  __device__ __forceinline__ void sum_slices(const Work& work, const WeightReader<C>& reader,
                                             Partials& partials, typename C::StripSums& sums) {
    constexpr int kSlices = kSteps / SliceSteps;
    constexpr int kLag = std::min(kPartials, kSlices) - 1;  // The slices that start before one is added.
    const bool scales_b = kSlices > 1 || plan_.slices_scale_b;
    const int lead = ring_.lead(work), formats = broadcast(plan_.formats, 0);
    Codes<C> codes[kSteps];
    ring_.await();
    reader.read(block_.b_tile(ring_.stage()), plan_.layout, 0, 0, codes);
#pragma unroll 1
    for (int left = work.k_tiles; left > 0; --left) {
      if (left == lead) let_next_kernel_start();
      const int stage = ring_.stage();
      const cute::GmmaDescriptor input = describe(block_.a_tile(stage));
      Weights<C> weights[kSteps];
      widen<C>(codes, formats, weights);
      pin(weights);
#pragma unroll
      for (int slice = 0; slice < kSlices + kLag; ++slice) {
        if (slice < kSlices) {
          if (kLag == 0) begin_turn();
          start_wgmmas<C, SliceSteps>(partials[slice % kPartials], weights + slice * SliceSteps, input,
                                      slice * SliceSteps, false, formats);
          if (kLag == 0) end_turn();
        }
        if (slice < kLag) continue;
        const int step = (slice - kLag) * SliceSteps;
        const float2 b_scales = scales_b ? ring_.b_scales(stage, 0, step) : float2{1, 1};
        if (slice < kSlices + kLag - 1) {
          cute::warpgroup_wait<kLag>();
        } else {
          // The last additions hide the reading of the next stage. After the last stage, the same one is read
          // again, and its codes go unused.
          ring_.advance();
          if (left > 1) ring_.await();
          cute::warpgroup_wait<0>();
          reader.read(block_.b_tile(left > 1 ? ring_.stage() : stage), plan_.layout, 0, 0, codes);
        }
        add_slice(partials[(slice - kLag) % kPartials], stage, step, b_scales, sums);
      }
      ring_.release(stage);
    }
  }

  __device__ __forceinline__ void add_slice(typename C::StripSums& partial, int stage, int step,
                                            float2 b_scales, typename C::StripSums& sums) const {
    pin(partial);
    const auto add = [&](int i, float sum) { sums[i] = fmaf(sum, i & 2 ? b_scales.y : b_scales.x, sums[i]); };
    if (!C::kWeightOnly && plan_.slices_scale_a) {
      const auto* fours = reinterpret_cast<const float4*>(block_.a_scales(stage) + step * C::kM);
#pragma unroll
      for (int first = 0; first < C::kM / 2; first += 8) {
        const float4 four = fours[first / 2 + lane_index() % 4];
        const float a_scales[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < 8; ++i) add(first + i, partial[first + i] * a_scales[i / 4 * 2 + i % 2]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < C::kM / 2; ++i) add(i, partial[i]);
    }
    pin(sums);
  }

  // The two groups take turns to start their wgmmas. Otherwise they would fall into step, and both wait at
  // the same time. Named barrier 0 is that of __syncthreads().
  __device__ void begin_turn() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + rows_.group()), "n"(kMathWarps * kWarpThreads));
  }
  __device__ void end_turn() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - rows_.group()), "n"(kMathWarps * kWarpThreads));
  }

  const Block<C>& block_;
  const Plan& plan_;
  const WeightRows<C>& rows_;
  Ring<C> ring_;
};

}  // namespace fp8mm::cuda::sm90_registers

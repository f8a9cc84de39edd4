// From a warp group's sums to d, a patch at a time: scales, bias, activation, residual and d's type, all of
// which are run-time arguments. Few warps run this code, and only once for a tile, so each branch that is
// taken stalls for its instructions. The usual cases (Plain) therefore have straight code of their own. All
// others share one loop, so that the code for each activation and type exists once, not once for each patch.
#pragma once

#include "backends/cuda/sm90/buffered_stores.cuh"
#include "backends/cuda/sm90/direct_stores.cuh"
#include "backends/cuda/sm90/exchange.cuh"
#include "backends/cuda/sm90/fp8_result.cuh"
#include "backends/cuda/sm90/math.cuh"
#include "backends/cuda/sm90/sparse_result.cuh"
#include "backends/cuda/sm90/turns.cuh"

namespace fp8mm::cuda::sm90 {

// Its functions are forced inline. The compiler would otherwise call functions this long, and then keep the
// sums in memory.
template <class C>
class Epilogue {
 public:
  __device__ Epilogue(const Block<C>& block, const MathThread& thread, const Exchange<C>& exchange,
                      unsigned side)
      : block_(block),
        params_(block.params),
        thread_(thread),
        exchange_(exchange),
        turn_(block.control().epilogue_turn, side) {}

  // Waits for the tile's row scales. Returns whether the tile takes straight code, which also needs few
  // registers: it is Plain, this block has all of k, and no group ends within it.
  __device__ bool prepare() {
    if constexpr (C::kBuffered) {
      // Otherwise the compiler works out every case's addresses before the first tile, and spills them.
      asm volatile("mov.u32 %0, %%laneid;" : "=r"(thread_.lane));
      __builtin_assume(thread_.lane < kWarpThreads);
    }
    block_.control().row_scales_full[scales_cursor_.index].wait(scales_cursor_.phase);
    return params_.plain != Plain::kNone && block_.split() == 1 &&
           (!C::kBuffered || scales().target.mapped_rows >= C::kActivationRows);
  }

  // `Straight` is what prepare() returned.
  template <bool Straight>
  __device__ __forceinline__ void write(const typename C::Sums& sums) {
    Control<C>& control = block_.control();
    turn_.take();
    const Plain plain = params_.plain;
    if (plain == Plain::kBFloat16) {
      write_plain<Straight, BFloat16, false, false>(sums);
    } else if (!Straight && plain == Plain::kNone) {
      write_any(sums);
    } else if (plain == Plain::kBFloat16Residual) {
      write_plain<Straight, BFloat16, false, true>(sums);
    } else if (C::kCanGate && plain == Plain::kBFloat16Swiglu) {
      write_plain<Straight, BFloat16, C::kCanGate, false>(sums);
    } else if (plain == Plain::kHalf) {
      write_plain<Straight, Half, false, false>(sums);
    } else {
      write_plain<Straight, Half, false, true>(sums);
    }
    turn_.pass();
    control.row_scales_empty[scales_cursor_.index].arrive();
    scales_cursor_.advance(2);
  }

  // Whether the coming tile holds the end of an expert's rows, and that lies before this warp group's. The
  // shuffle shows the compiler that the answer is the same across a warp.
  __device__ bool has_no_rows() const {
    if (!C::kTransposed || C::kTileGroups == 1 || C::kSparse || !block_.plan.groups || thread_.group == 0)
      return false;
    block_.control().row_scales_full[scales_cursor_.index].wait(scales_cursor_.phase);
    return __shfl_sync(~0u, scales().target.rows, 0) <= origin_of(0).n;
  }

  // Steps over the buffers of the other group's tile.
  __device__ void skip() {
    scales_cursor_.advance(2);
    cursor_.skip(kSteps, block_.plan.buffers);
  }

 private:
  using Chunk = typename C::Chunk;
  static constexpr int kSteps = C::kChunks * C::kStrips;

  __device__ const RowScales<C>& scales() const { return block_.control().row_scales[scales_cursor_.index]; }

  __device__ bool sums_are_final() const { return C::kBlockScales && params_.sums_are_final; }

  // Step i is strip i % kStrips of chunk i / kStrips, as for the store warp.
  __device__ Origin origin_of(unsigned step) const {
    return {static_cast<int>(step / C::kStrips * C::kChunkRows),
            static_cast<int>((thread_.group * C::kStrips + step % C::kStrips) * kMmaN)};
  }

  // Calls body(values, step) with the scaled sums of each step, for a block that doesn't split k.
  template <bool Scaled = true>
  __device__ __forceinline__ void unroll_steps(const typename C::Sums& sums, auto&& body) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Chunk values;
#pragma unroll
      for (int i = 0; i < C::kChunkFragments; ++i)
        values[i] = C::fragment(sums, step % C::kStrips, step / C::kStrips, i);
      if constexpr (Scaled) scale(values, origin_of(step));
      body(values, step);
    }
  }

  // Like unroll_steps(), but in a rolled loop over the steps that this block owns, so it serves a split k
  // too.
  __device__ __forceinline__ void loop_over_steps(const typename C::Sums& sums, auto&& body) const {
    const unsigned first = block_.first_chunk() * C::kStrips, steps = block_.chunks() * C::kStrips;
#pragma unroll 1
    for (unsigned i = 0; i < steps; ++i) {
      Chunk values;
      select<0, kSteps>(sums, first + i, values);
      if (block_.split() > 1) exchange_.add_up(values, i / C::kStrips, i % C::kStrips);
      if (!sums_are_final()) scale(values, origin_of(first + i));
      body(values, first + i);
    }
  }

  template <bool Straight, class T, bool Gated, bool Residual>
  __device__ __forceinline__ void write_plain(const typename C::Sums& sums) {
    const auto finished = [](const Chunk& values) {
      Results<C, Gated> results;
      activate_all(values, Gated ? FP8MM_SWIGLU : FP8MM_NO_ACTIVATION, results);
      return results;
    };
    if constexpr (C::kBuffered && Straight) {
      constexpr int kAtOnce = C::kTile.buffers_per_fence();
      static_assert(kSteps % kAtOnce == 0);
      const auto finish = [&](const Chunk& values, int step) {
        fill<T>(finished(values), Residual);
        if ((step + 1) % kAtOnce == 0) hand_over<kAtOnce>();
      };
      if (std::is_same_v<T, BFloat16> && sums_are_final()) {
        unroll_steps<false>(sums, finish);
      } else {
        unroll_steps(sums, finish);
      }
    } else if constexpr (C::kBuffered) {
      loop_over_steps(sums, [&](const Chunk& values, int step) {
        const auto patch = fill<T>(finished(values), Residual);
        // The end of a group needs copy_out(). A call with groups never has a residual.
        const Place at = C::place(origin_of(step));
        if (!Residual && at.row + C::kPatchRows > scales().target.mapped_rows)
          patch.template copy_out<uint4>(scales().target, {at.row, at.col >> Gated});
        hand_over<1>();
      });
    } else {
      const NarrowTile<C, Gated, T> tile(thread_, scales().target);
      typename NarrowTile<C, Gated, T>::Bits residual[C::kChunks];
      const auto finish = [&](const Chunk& values, int chunk, const auto& added) {
        Results<C, Gated> results = finished(values);
        if constexpr (Residual) tile.add_residual(results, added);
        tile.store(results, chunk);
      };
      if constexpr (Straight) {
#pragma unroll
        for (int chunk = 0; Residual && chunk < C::kChunks; ++chunk)
          tile.load_residual(residual[chunk], chunk);
        unroll_steps(sums, [&](const Chunk& values, int chunk) { finish(values, chunk, residual[chunk]); });
      } else {
        loop_over_steps(sums, [&](const Chunk& values, int chunk) {
          if constexpr (Residual) tile.load_residual(residual[0], chunk);
          finish(values, chunk, residual[0]);
        });
      }
    }
  }

  __device__ __forceinline__ void write_any(const typename C::Sums& sums) {
    if constexpr (C::kCanWriteSparse) {
      if (params_.d_meta.type) return write_sparse(sums);
    }
    Fp8Result<C> fp8(block_, thread_);
    loop_over_steps(sums, [&](const Chunk& values, int step) {
      if constexpr (C::kCanGate) {
        if (block_.gate_rows()) return finish_patch<true>(values, C::place(origin_of(step)), fp8);
      }
      finish_patch<false>(values, C::place(origin_of(step)), fp8);
    });
  }

  __device__ __forceinline__ void write_sparse(const typename C::Sums& sums) {
    SparseResult<C> sparse(block_, thread_);
    loop_over_steps(sums, [&](const Chunk& values, int step) {
      sparse.take(activated<false>(values), scales().target, C::place(origin_of(step)));
    });
  }

  // Registers can't be indexed, so a tree of branches finds a step's sums, and conditional moves do once
  // few are left. The asm keeps the branches.
  template <int First, int End>
  __device__ __forceinline__ static void select(const typename C::Sums& sums, int step, Chunk& values) {
    constexpr int kMostMoves = 64;
    if constexpr ((End - First) * 4 * C::kChunkFragments > kMostMoves) {
      constexpr int kMiddle = (First + End) / 2;
      step < kMiddle ? select<First, kMiddle>(sums, step, values) : select<kMiddle, End>(sums, step, values);
    } else {
#pragma unroll
      for (int i = 0; i < C::kChunkFragments; ++i) {
        float4& four = values[i] = C::fragment(sums, First % C::kStrips, First / C::kStrips, i);
#pragma unroll
        for (int other = First + 1; other < End; ++other) {
          const float4 its = C::fragment(sums, other % C::kStrips, other / C::kStrips, i);
          const bool is_it = step == other;
          four = {is_it ? its.x : four.x, is_it ? its.y : four.y, is_it ? its.z : four.z,
                  is_it ? its.w : four.w};
        }
        asm volatile("" : "+f"(four.x), "+f"(four.y), "+f"(four.z), "+f"(four.w));
      }
    }
  }

  // The activations' scale comes first, also when they are b.
  __device__ void scale(Chunk& values, Origin at) const {
    const auto along_n = [&](const float* vector) {
      return float2{vector[at.n + thread_.n()], vector[at.n + thread_.n() + 8]};
    };
    const float2 b = along_n(scales().b);
#pragma unroll
    for (int i = 0; i < C::kChunkFragments; ++i) {
      const auto along_m = [&](const float* vector) {
        return *reinterpret_cast<const float2*>(vector + at.m + i * kFragmentRows + thread_.m());
      };
      const float2 a = along_m(scales().a);
      const float4 sum = values[i];
      if constexpr (C::kTransposed) {
        const float2 bias = along_m(scales().bias);
        values[i] = {scale_sum(sum.x, b.x, a.x, bias.x), scale_sum(sum.y, b.x, a.y, bias.y),
                     scale_sum(sum.z, b.y, a.x, bias.x), scale_sum(sum.w, b.y, a.y, bias.y)};
      } else {
        const float2 bias = along_n(scales().bias);
        values[i] = {scale_sum(sum.x, a.x, b.x, bias.x), scale_sum(sum.y, a.y, b.x, bias.x),
                     scale_sum(sum.z, a.x, b.y, bias.y), scale_sum(sum.w, a.y, b.y, bias.y)};
      }
    }
  }

  // A gate's up is kGateRows further along the weights: in the same fragment or, if the kernel is transposed,
  // in the next.
  template <bool Gated>
  __device__ static void activate_all(const Chunk& values, fp8mm_activation activation,
                                      Results<C, Gated>& results) {
    const auto pair = [&](int i) {
      return i % 2 ? float2{values[i / 2].z, values[i / 2].w} : float2{values[i / 2].x, values[i / 2].y};
    };
#pragma unroll
    for (int i = 0; i < results.kSquares; ++i) {
      const int first = !Gated ? i : C::kTransposed ? i / 2 * 4 + i % 2 : 2 * i;
      const float2 x = pair(first), up = pair(!Gated ? i : first + (C::kTransposed ? 2 : 1));
      results.pairs[i] = {activate<FlushingMath>(activation, x.x, up.x),
                          activate<FlushingMath>(activation, x.y, up.y)};
    }
  }

  template <bool Gated>
  __device__ __forceinline__ Results<C, Gated> activated(const Chunk& values) const {
    Results<C, Gated> results;
    with_activation<Gated>(params_.activation,
                           [&](auto activation) { activate_all(values, activation, results); });
    return results;
  }

  template <bool Gated>
  __device__ __forceinline__ void finish_patch(const Chunk& values, Place at, Fp8Result<C>& fp8) {
    Results<C, Gated> results = activated<Gated>(values);
    at.col >>= Gated;
    if constexpr (C::kCanWriteFp8) {
      if (params_.d_scale.type) return fp8.take(results, scales().target, at);
    }
    if constexpr (!Gated && !C::kSparse) {
      if (is_fp8(params_.d.type)) return store_saturated(results, at);
    }
    with_float_type(params_.d.type, [&]<class T>(T) { store<T>(results, at); });
  }

  // Such a result has no residual and, from a wide tile, is always written by TMA.
  __device__ void store_saturated(Results<C, false>& results, Place at) {
    const float factor = params_.d_factor ? *params_.d_factor : 1.0f;
#pragma unroll
    for (float2& pair : results.pairs) pair = {pair.x * factor, pair.y * factor};
    const auto store_as = [&]<class T>(T) {
      if constexpr (C::kBuffered) {
        fill<T>(results, false);
        hand_over<1>();
      } else {
        DirectPatch<C, false>(thread_, scales().target, at).template store<T>(results);
      }
    };
    params_.d.type == FP8MM_E4M3 ? store_as(__nv_fp8_e4m3()) : store_as(__nv_fp8_e5m2());
  }

  template <class T, bool Gated>
  __device__ void store(Results<C, Gated>& results, Place at) {
    const Target& target = scales().target;
    if constexpr (C::kBuffered) {
      const auto patch = fill<T>(results, params_.residual.type);
      if (at.row + C::kPatchRows > target.mapped_rows)
        params_.d_mapped ? patch.template copy_out<uint4>(target, at)
                         : patch.template copy_out<T>(target, at);
      hand_over<1>();
    } else {
      const DirectPatch<C, Gated> patch(thread_, target, at);
      if (params_.residual.type) patch.add_residual(results);
      patch.template store<T>(results);
    }
  }

  // Fills the next store buffer.
  template <class T, bool Gated>
  __device__ BufferedPatch<C, Gated, T> fill(Results<C, Gated> results, bool residual) {
    const BufferedPatch<C, Gated, T> patch(block_.patch(cursor_.index, thread_.group), thread_);
    block_.control().buffer_offered[cursor_.index].wait(cursor_.phase);
    if (residual) patch.add_residual(results);
    patch.fill(results);
    filled_[1] = filled_[0], filled_[0] = cursor_.index;
    cursor_.advance(block_.plan.buffers);
    return patch;
  }

  // Hands the buffers that were filled last to the store warp.
  template <int Count>
  __device__ void hand_over() const {
    cute::tma_store_fence();
#pragma unroll
    for (int i = Count - 1; i >= 0; --i) block_.control().buffer_filled[filled_[i]].arrive();
  }

  const Block<C>& block_;
  const Params& params_;
  MathThread thread_;
  const Exchange<C>& exchange_;
  Turn<C> turn_;
  Cursor scales_cursor_, cursor_;
  int filled_[2] = {};  // The last two buffers that were filled, the latest first.
};

}  // namespace fp8mm::cuda::sm90

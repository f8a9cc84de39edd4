// A math warp's view of the ring: the stage that it has reached, and what that holds for this thread.
#pragma once

#include <cute/arch/cluster_sm90.hpp>

#include "backends/cuda/sm90_registers/weights.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class Ring {
 public:
  __device__ Ring(const Block<C>& block, const WeightRows<C>& rows)
      : block_(block),
        scale_row_(opaque(rows.in_tile(0))),
        to_second_half_(opaque(rows.in_tile(1) - rows.in_tile(0))),
        other_empty_(find_other_empty(block)),
        cursor_{block.is_folded() ? rows.group() : 0} {}

  __device__ int stage() const { return cursor_.index; }
  __device__ void advance() { cursor_.advance(block_.plan.stages, 1 << block_.is_folded()); }
  __device__ void await() const { block_.control().full[cursor_.index].wait(cursor_.phase); }

  // Tells the loaders that this thread has done with a stage. Every thread signals, as one for the whole warp
  // is no faster, and makes compute-sanitizer report races. A branch here would take longer than the signal.
  __device__ void release(int stage, bool exists = true) const {
    const uint32_t offset = stage * sizeof(Barrier);
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :
                 : "r"(shared_address(block_.control().empty) + offset), "r"(int{exists})
                 : "memory");
    if constexpr (!C::kNarrow) {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
                   :
                   : "r"(other_empty_ + offset), "r"(int{exists && other_empty_ != kNone})
                   : "memory");
    }
  }

  // The scales of the thread's two rows.
  __device__ float2 b_scales(int stage, int step) const {
    const float* first = block_.b_scales(stage) + scale_row_;
    return {first[step * C::kN], (first + to_second_half_)[step * C::kN]};
  }

  // How many of a tile's stages are left when the next kernel may start. It is 0 unless this is the block's
  // last tile.
  __device__ int lead(const Work& work) const {
    return broadcast(work.is_last ? min(block_.plan.lead, work.k_tiles) >> block_.is_folded() : 0, 0);
  }

 private:
  static constexpr uint32_t kNone = ~0u;

  // In a pair, the other block loads half of a, which only wgmma reads. So one lane of each warp tells it.
  __device__ static uint32_t find_other_empty(const Block<C>& block) {
    if (C::kNarrow) return kNone;
    const uint32_t address =
        cute::set_block_rank(shared_address(block.control().empty), block.side() ^ block.is_paired());
    return opaque(lane_index() < block.is_paired() ? address : kNone);
  }

  const Block<C>& block_;
  const int scale_row_, to_second_half_;
  const uint32_t other_empty_;  // The first of the other block's barriers, if this lane signals those.
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90_registers

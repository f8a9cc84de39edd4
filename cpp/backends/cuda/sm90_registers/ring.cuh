// A math warp's view of the ring: the stage that it has reached, and what that holds for this thread.
#pragma once

#include "backends/cuda/sm90_registers/weights.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class Ring {
 public:
  __device__ Ring(const Block<C>& block, const WeightRows<C>& rows)
      : block_(block),
        rows_(rows),
        scale_row_(opaque(rows.in_tile(0, 0))),
        to_second_half_(opaque(rows.in_tile(0, 1) - rows.in_tile(0, 0))) {}

  __device__ int stage() const { return cursor_.index; }
  __device__ void advance() { cursor_.advance(block_.plan.stages); }
  __device__ void await() const { block_.control().full[cursor_.index].wait(cursor_.phase); }

  __device__ void release(int stage) const {
    __syncwarp();
    if (lane_index() == 0) block_.control().empty[stage].arrive();
  }

  // The scales of the thread's two rows of a strip.
  __device__ float2 b_scales(int stage, int strip, int step) const {
    const float* first = block_.b_scales(stage) + scale_row_ + strip * rows_.strip_rows();
    return {first[step * C::kN], (first + to_second_half_)[step * C::kN]};
  }

  // How many of a tile's stages are left when the next kernel may start. It is 0 unless this is the block's
  // last tile.
  __device__ int lead(const Work& work) const {
    return broadcast(work.is_last ? min(block_.plan.lead, work.k_tiles) : 0, 0);
  }

 private:
  const Block<C>& block_;
  const WeightRows<C>& rows_;
  const int scale_row_, to_second_half_;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90_registers

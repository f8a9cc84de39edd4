// Ping-pong: two warp groups take a block's tiles alternately, so that one multiplies while the other
// finishes its tile. They share the ring and the store buffers, whose barriers tell only two phases apart, so
// a group must not wait on those before the other group is through with them.
#pragma once

#include "backends/cuda/sm90/shared_memory.cuh"

namespace fp8mm::cuda::sm90 {

// One group's turns at the ring, or at the store buffers. Without ping-pong it is always this group's turn.
template <class C>
class Turn {
 public:
  __device__ Turn(Barrier (&barriers)[2], unsigned side)
      : barriers_(barriers), side_(side), phase_(side ^ 1) {}

  __device__ void take() {
    if constexpr (C::kPingpong) barriers_[side_].wait(phase_);
    phase_ ^= 1;
  }

  __device__ void pass() const {
    if constexpr (C::kPingpong) barriers_[side_ ^ 1].arrive();
  }

 private:
  Barrier* const barriers_;
  const unsigned side_;
  uint32_t phase_;
};

}  // namespace fp8mm::cuda::sm90

// How two warp groups take turns: with whole tiles, or at the tensor cores within one.
#pragma once

#include "backends/cuda/sm90/shared_memory.cuh"

namespace fp8mm::cuda::sm90 {

// Ping-pong: the groups take a block's tiles alternately, so that one multiplies while the other finishes its
// tile. They share the ring and the store buffers, whose barriers tell only two phases apart, so a group must
// not wait on those before the other group is through with them.
//
// This is one group's turns at the ring, or at the store buffers. Without ping-pong it is always this group's
// turn.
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

// One group's turns at the tensor cores, in a kernel that alternates. Left to themselves, the groups' wgmmas
// interleave until both finish at once, and the tensor cores then idle while both add up their partial sums.
template <class C>
class Alternation {
 public:
  __device__ explicit Alternation(unsigned group) : group_(group), own_(barrier(0)), other_(barrier(1)) {}

  // Group 0 has the first turn.
  __device__ void begin() const {
    if (group_ == 1) pass();
  }

  __device__ void take() const {
    if constexpr (C::kAlternates)
      asm volatile("bar.sync %0, %1;" ::"r"(own_), "n"(C::kTileThreads) : "memory");
  }

  __device__ void pass() const {
    if constexpr (C::kAlternates)
      asm volatile("bar.arrive %0, %1;" ::"r"(other_), "n"(C::kTileThreads) : "memory");
  }

  // Leaves no barrier half complete.
  __device__ void end() const {
    if (group_ == 0) take();
  }

 private:
  // The hardware's number for this group's barrier, or with `flip` for the other's. The asm keeps it from
  // being worked out anew on every turn. Where no register is to spare, the shuffle moves it to a uniform
  // one.
  __device__ static unsigned barrier(unsigned flip) {
    if constexpr (!C::kAlternates) return 0;
    unsigned number = Named::ReservedNamedBarrierCount + kTurnBarriers + (threadIdx.x / kGroupThreads ^ flip);
    if constexpr (C::kM >= 192) number = __shfl_sync(~0u, number, 0);
    asm volatile("" : "+r"(number));
    return number;
  }

  const unsigned group_, own_, other_;
};

}  // namespace fp8mm::cuda::sm90

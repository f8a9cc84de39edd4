// Where the blocks of a cluster send each other sums. The stores themselves signal the receiver, which saves
// the fences and the second trip of a barrier across the cluster.
#pragma once

#include "backends/cuda/async_copy.cuh"

namespace fp8mm::cuda::selective {

template <int Fours>
class Inbox {
 public:
  // One thread calls this, before the first open().
  __device__ void prepare() {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(barrier())
        : "memory");
  }

  // Every thread calls open() once it has finished with the last tile's sums, and wait_until_all_open()
  // before it sends new ones.
  __device__ static void open() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
  __device__ static void wait_until_all_open() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

  __device__ void send(int rank, int place, float4 four) {
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
            in_block(rank, shared_address(fours + place))),
        "r"(in_block(rank, barrier())), "f"(four.x), "f"(four.y), "f"(four.z), "f"(four.w)
        : "memory");
  }

  // One thread calls this for each tile, with the number of float4s that the other blocks will send.
  __device__ void expect(int count) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier()),
                 "r"(count * int{sizeof(float4)})
                 : "memory");
  }

  // Waits until the expected sums have arrived. `turn` counts this block's tiles.
  __device__ void receive(uint32_t turn) const {
    for (uint32_t done = 0; !done;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;"
          "selp.b32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(barrier()), "r"(turn % 2)
          : "memory");
    }
  }

  float4 fours[Fours];

 private:
  __device__ uint32_t barrier() const { return shared_address(&barrier_); }

  __device__ static uint32_t in_block(int rank, uint32_t address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
  }

  uint64_t barrier_;
};

}  // namespace fp8mm::cuda::selective

// Adds up the sums of the blocks that split k. Each warp's columns belong to one block (Plan::owners). The
// other blocks' warps push their sums into its shared memory, and it adds them to its own in a fixed order.
// In a folded tile each group is a part of its own, and the columns belong to that block's first group.
#pragma once

#include <cute/arch/cluster_sm90.hpp>

#include "backends/cuda/sm90_registers/block.cuh"

namespace fp8mm::cuda::sm90_registers {

// Returns whether this warp is the one that has the totals.
template <class C>
__device__ bool exchange(const Block<C>& block, unsigned warp, typename C::Sums& sums) {
  constexpr int kFours = sizeof sums / sizeof(float4);
  if (block.plan.split == 1) return true;
  const int folded = block.is_folded(), warps = kMathWarps >> folded, senders = block.plan.ways() - 1;
  const int part = (block.rank() << folded) + (warp >= warps);
  const int owner = block.plan.owners[warp].block, place = block.plan.owners[warp].place;
  const int owning_part = owner << folded;
  const auto four = [&](int i) { return &sums[4 * i]; };
  const auto inbox = [&](int sender) {
    return reinterpret_cast<float4*>(block.shared + block.plan.inbox_offset) +
           (place * senders + sender) * kFours * kWarpThreads + lane_index();
  };
  if (part != owning_part) {
    const auto remote = [&](const void* local) {
      return cute::set_block_rank(cute::cast_smem_ptr_to_uint(local), owner);
    };
    const uint32_t target = remote(inbox(part - (part > owning_part)));
    const uint32_t barrier = remote(&block.control().inbox_full);
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
          :
          : "r"(target + i * kWarpThreads * uint32_t{sizeof(float4)}), "f"(four(i)[0]), "f"(four(i)[1]),
            "f"(four(i)[2]), "f"(four(i)[3]), "r"(barrier)
          : "memory");
    }
    return false;
  }
  block.control().inbox_full.wait(0);
#pragma unroll 1
  for (int sender = 0; sender < senders; ++sender) {
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const float4 part = inbox(sender)[i * kWarpThreads];
      four(i)[0] += part.x, four(i)[1] += part.y, four(i)[2] += part.z, four(i)[3] += part.w;
    }
  }
  return true;
}

}  // namespace fp8mm::cuda::sm90_registers

// Adds up the sums of the blocks that split k. Each block owns a run of the tile's chunks; the others push
// their sums for those into its shared memory, and it adds them in the order of k, so the result is
// reproducible and doesn't depend on the owner. Pushing costs one trip between multiprocessors, and no
// barrier across the cluster. Without a split a block owns every chunk, and nothing here does any work.
#pragma once

#include "backends/cuda/sm90/block.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class Exchange {
 public:
  __device__ Exchange(const Block<C>& block, const MathThread& thread) : block_(block), thread_(thread) {}

  // Sends the sums of the chunks that other blocks own, and waits for their sums of this block's chunks.
  __device__ void trade(const typename C::Sums& sums) {
    if (split() == 1) return;
    Control<C>& control = block_.control();
    control.exchange_empty.wait(phase_ ^ 1);
    if (thread_.in_tile() == 0) {
      control.exchange_full.arrive_and_expect_tx((split() - 1) * block_.chunks() * kChunkBytes);
    }
    int owner = 0, index = 0;
#pragma unroll
    for (int chunk = 0; chunk < C::kChunks; ++chunk) {
      if (owner != block_.rank_k()) push(sums, chunk, owner, index);
      if (++index == block_.plan.owned_chunks) index = 0, ++owner;
    }
    control.exchange_full.wait(phase_);
    phase_ ^= 1;
  }

  // Turns this block's sums for a strip of its index-th chunk into those over the whole of k.
  __device__ void add_up(typename C::Chunk& values, int index, int strip) const {
    const auto add = [](float4& sum, float4 part) {
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    };
    const float4* parts = inbox(0, index) + offset(strip, 0);
    const auto add_received = [&](typename C::Chunk& sums, int count) {
#pragma unroll 1
      for (int i = 0; i < count; ++i, parts += block_.plan.owned_chunks * kChunkBytes / sizeof(float4)) {
#pragma unroll
        for (int fragment = 0; fragment < C::kChunkFragments; ++fragment)
          add(sums[fragment], swapped(parts[offset(0, fragment)]));
      }
    };
    typename C::Chunk earlier = {};
    add_received(earlier, block_.rank_k());
#pragma unroll
    for (int fragment = 0; fragment < C::kChunkFragments; ++fragment)
      add(values[fragment], earlier[fragment]);
    add_received(values, split() - 1 - block_.rank_k());
  }

  // Lets the other blocks push the sums of their next tile.
  __device__ void release() const {
    if (split() == 1) return;
    __syncwarp();
    block_.control().exchange_empty.arrive(rank_of(thread_.lane), thread_.lane < split());
  }

 private:
  static constexpr int kChunkBytes = C::kChunkRows * C::kN * sizeof(float);

  // A push takes four aligned registers, which decides the bank of each sum. In their own order, every sum
  // would share a bank with the partial sum that promotion adds to it, and the two would be read one after
  // the other. So neighbours travel swapped.
  __device__ static float4 swapped(float4 four) {
    return C::kFast ? four : float4{four.y, four.x, four.w, four.z};
  }

  __device__ int split() const { return block_.split(); }

  __device__ int rank_of(int rank_k) const {
    const Cluster& cluster = block_.plan.cluster;
    return (rank_k * cluster.m + block_.rank_m()) * cluster.n + block_.rank_n();
  }

  // Where a block receives this thread's sums from the sender-th of the other blocks, for the index-th chunk
  // it owns.
  __device__ float4* inbox(int sender, int index) const {
    uint8_t* buffer = block_.shared + block_.plan.exchange_offset +
                      (sender * block_.plan.owned_chunks + index) * kChunkBytes;
    return reinterpret_cast<float4*>(buffer) + thread_.in_tile();
  }
  __device__ static int offset(int strip, int fragment) {
    return (strip * C::kChunkFragments + fragment) * C::kTileThreads;
  }

  __device__ void push(const typename C::Sums& sums, int chunk, int owner, int index) const {
    const auto remote = [&](const void* local) {
      return cute::set_block_rank(cute::cast_smem_ptr_to_uint(local), rank_of(owner));
    };
    const uint32_t target = remote(inbox(block_.rank_k() - (block_.rank_k() > owner), index));
    const uint32_t barrier = remote(&block_.control().exchange_full);
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip) {
#pragma unroll
      for (int fragment = 0; fragment < C::kChunkFragments; ++fragment) {
        const float4 part = swapped(C::fragment(sums, strip, chunk, fragment));
        const uint32_t address = target + offset(strip, fragment) * sizeof(float4);
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
            :
            : "r"(address), "f"(part.x), "f"(part.y), "f"(part.z), "f"(part.w), "r"(barrier)
            : "memory");
      }
    }
  }

  const Block<C>& block_;
  const MathThread& thread_;
  uint32_t phase_ = 0;
};

}  // namespace fp8mm::cuda::sm90

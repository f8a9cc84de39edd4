// The thread that keeps the ring full of operands.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/block.cuh"

namespace fp8mm::cuda::sm90 {

// This block's share of an operand's tile, and the blocks that receive it.
template <int Rows, int K>
struct Share {
  const CUtensorMap* map;
  int first_row;
  uint16_t receivers;  // A mask of ranks, or 0 for this block alone.
  cute::TMA::CacheHintSm90 hint;

  __device__ void load(Barrier& full, uint8_t* tile, int row, int k_tile) const {
    auto* barrier = reinterpret_cast<uint64_t*>(&full);
    const auto policy = static_cast<uint64_t>(hint);
#pragma unroll
    for (int k = 0; k < K; k += kSliceK) {
      uint8_t* target = tile + k * Rows + first_row * kSliceK;
      if (receivers) {
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(map, barrier, receivers, policy, target, k_tile * K + k,
                                               row + first_row);
      } else {
        cute::SM90_TMA_LOAD_2D::copy(map, barrier, policy, target, k_tile * K + k, row);
      }
    }
  }

  __device__ void prefetch(int row, int k_tile) const {
#pragma unroll
    for (int k = 0; k < K; k += kSliceK) {
      // CuTe's form of this instruction takes no hint.
      asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;"
                   :
                   : "l"(map), "r"(k_tile * K + k), "r"(row + first_row), "l"(static_cast<uint64_t>(hint)));
    }
  }
};

__device__ inline uint16_t rank_mask(int first, int step, int count) {
  uint32_t mask = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) mask |= 1u << (first + i * step);
  return count > 1 ? mask : 0;
}

template <class C>
class Loader {
 public:
  __device__ explicit Loader(const Block<C>& block)
      : block_(block),
        plan_(block.plan),
        a_{&block.params.a_map, block.rank_n() * plan_.a_rows >> exponent_of(plan_.cluster.n),
           rank_mask(block.first_sharer() + block.rank_m() * plan_.cluster.n, 1, plan_.cluster.n),
           Hint::EVICT_NORMAL},
        b_{&block.params.b_map, block.rank_m() * C::kN >> exponent_of(plan_.cluster.m),
           rank_mask(block.first_sharer() + block.rank_n(), plan_.cluster.n, plan_.cluster.m),
           plan_.stream_b ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL},
        first_k_(block.first_k_tile()),
        k_tiles_(block.k_tiles()),
        tile_(block.origin(block.first_work())) {}

  // Run by one warp.
  __device__ void run() {
    if (cute::elect_one_sync()) warm_caches();
    __syncwarp();
    block_.join();
    if (cute::elect_one_sync()) load_tiles();
  }

 private:
  using Hint = cute::TMA::CacheHintSm90;

  // Memory would idle while the previous kernel ends. Whatever that still writes, the L2 cache sees.
  __device__ void warm_caches() const {
    cute::prefetch_tma_descriptor(b_.map);
    cute::prefetch_tma_descriptor(a_.map);
#pragma unroll 1
    for (int k = 0; k < min(plan_.prefetched, k_tiles_); ++k) b_.prefetch(tile_.n, first_k_ + k);
    if (block_.params.d_mapped) cute::prefetch_tma_descriptor(&block_.params.d_map);
  }

  __device__ void load_b(int stage, int k) const {
    Barrier& full = block_.control().full[stage];
    full.arrive_and_expect_tx((plan_.a_rows + C::kN) * C::kK);
    b_.load(full, block_.b_tile(stage), tile_.n, first_k_ + k);
  }

  __device__ void load_a(int stage, int k) const {
    a_.load(block_.control().full[stage], block_.a_tile(stage), tile_.m, first_k_ + k);
  }

  __device__ void await_free_stage() const { block_.control().empty[cursor_.stage].wait(cursor_.phase ^ 1); }

  __device__ void load_tiles() {
    // Constant weights needn't wait, and go all the way into the ring.
    const int early = min(plan_.early, k_tiles_);
#pragma unroll 1
    for (int k = 0; k < early; ++k) load_b(k, k);
    wait_for_previous_kernel();
    int k = 0;
#pragma unroll 1
    for (; k < early; ++k, cursor_.advance(plan_.stages)) load_a(k, k);

    for (int work = block_.first_work();; k = 0) {
#pragma unroll 1
      for (; k < k_tiles_; ++k, cursor_.advance(plan_.stages)) {
        await_free_stage();
        load_b(cursor_.stage, k);
        load_a(cursor_.stage, k);
      }
      if (block_.is_last(work)) break;
      work += plan_.clusters;
      tile_ = block_.origin(work);
    }

    if (plan_.cluster.sharers() > 1) {
      let_next_kernel_start();
      // Other blocks still signal this one's barriers, so its shared memory must outlive their last stages.
#pragma unroll 1
      for (int i = 0; i < plan_.stages; ++i, cursor_.advance(plan_.stages)) await_free_stage();
    }
  }

  const Block<C>& block_;
  const Plan& plan_;
  const Share<C::kM, C::kK> a_;
  const Share<C::kN, C::kK> b_;
  const int first_k_, k_tiles_;
  Origin tile_;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

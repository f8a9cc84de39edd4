// The loader: the thread that keeps the ring full of operands.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/walk.cuh"

namespace fp8mm::cuda::sm90 {

// This block's share in loading one operand's tile, which `sharers` blocks need.
template <int Rows, int RowBytes, int BoxBytes>
class Share {
 public:
  __device__ Share(const Operand& operand, const OperandMaps& maps, int rank, int sharers, int first_receiver,
                   int receiver_step, bool stream)
      : operand_(operand),
        maps_(maps),
        first_row_(rank * Rows >> exponent_of(sharers)),
        policy_(static_cast<uint64_t>(stream ? cute::TMA::CacheHintSm90::EVICT_FIRST
                                             : cute::TMA::CacheHintSm90::EVICT_NORMAL)) {
#pragma unroll 1
    for (int i = 0; i < sharers && sharers > 1; ++i) receivers_ |= 1u << (first_receiver + i * receiver_step);
  }

  // Returns the bytes that each stage will receive. A partial tile is loaded by the first sharer alone.
  __device__ int aim(int row, int end, int matrix) {
    const bool tail = operand_.has_tail && end - row < Rows;
    map_ = end <= row || (tail && first_row_) ? nullptr : tail ? &maps_.tail : &maps_.whole;
    row_ = row + first_row_;
    matrix_ = operand_.batched ? matrix : 0;
    return (end <= row ? 0 : tail ? end - row : Rows) * RowBytes;
  }

  __device__ void load(uint64_t* full, uint8_t* tile, int k_tile) const {
    if (!map_) return;
#pragma unroll
    for (int offset = 0; offset < RowBytes; offset += BoxBytes) {
      uint8_t* target = tile + offset * Rows + first_row_ * BoxBytes;
      const int col = k_tile * RowBytes + offset;
      if (receivers_) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(map_, full, receivers_, policy_, target, col, row_, matrix_);
      } else {
        cute::SM90_TMA_LOAD_3D::copy(map_, full, policy_, target, col, row_, matrix_);
      }
    }
  }

  __device__ void prefetch_map() const {
    if (map_) cute::prefetch_tma_descriptor(map_);
  }

  __device__ void prefetch(int first_k_tile, int k_tiles) const {
#pragma unroll 1
    for (int col = first_k_tile * RowBytes; map_ && col < (first_k_tile + k_tiles) * RowBytes;
         col += BoxBytes) {
      // CuTe's form of this instruction takes no policy.
      asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;"
                   :
                   : "l"(map_), "r"(col), "r"(row_), "r"(matrix_), "l"(policy_));
    }
  }

 private:
  const Operand& operand_;
  const OperandMaps& maps_;
  const int first_row_;
  const uint64_t policy_;
  uint32_t receivers_ = 0;            // A mask of ranks, or 0 for this block alone.
  const CUtensorMap* map_ = nullptr;  // Null if there is nothing to load.
  int row_ = 0, matrix_ = 0;
};

template <class C>
class Loader {
 public:
  __device__ explicit Loader(const Block<C>& block)
      : block_(block),
        plan_(block.plan),
        walk_(block),
        a_(block.params.a, block.params.a_maps, block.rank_n(), plan_.cluster.n,
           block.first_sharer() + block.rank_m() * plan_.cluster.n, 1,
           C::kTransposed && plan_.stream_weights),
        b_(block.params.b, block.params.b_maps, block.rank_m(), plan_.cluster.m,
           block.first_sharer() + block.rank_n(), plan_.cluster.n, !C::kTransposed && plan_.stream_weights) {}

  // Run by one warp.
  __device__ void run() {
    if (!plan_.groups) aim();
    block_.join([&] {
      if (cute::elect_one_sync()) warm_caches();
      __syncwarp();
    });
    if (cute::elect_one_sync()) load_tiles();
  }

 private:
  __device__ void aim() {
    const Work work = walk_.work();
    const Params& params = block_.params;
    stage_bytes_ = a_.aim(work.at.m, C::kTransposed ? params.a.rows : work.end_row, work.matrix) +
                   b_.aim(work.at.n, C::kTransposed ? work.end_row : params.b.rows, work.matrix) +
                   C::kMetaBytes;
    b_row_ = work.at.n;
  }

  // Memory would idle while the previous kernel ends. Whatever that still writes, the L2 cache sees.
  __device__ void warm_caches() const {
    b_.prefetch_map();
    a_.prefetch_map();
    b_.prefetch(block_.first_k_tile(), min(plan_.prefetched, block_.k_tiles()));
    if constexpr (C::kSparse) cute::prefetch_tma_descriptor(&block_.params.meta_map);
    if (block_.params.d_mapped) cute::prefetch_tma_descriptor(&block_.params.d_map);
  }

  __device__ uint64_t* full(int stage) const {
    return reinterpret_cast<uint64_t*>(&block_.control().full[stage]);
  }

  __device__ void load_b(int stage, int k_tile) const {
    block_.control().full[stage].arrive_and_expect_tx(stage_bytes_);
    b_.load(full(stage), block_.b_tile(stage), k_tile);
    if constexpr (C::kSparse) {
      constexpr auto kPolicy = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
#pragma unroll
      for (int strip = 0; strip < C::kN / kMmaN; ++strip) {
        const int col = (b_row_ + strip * kMmaN) * static_cast<int>(kMetaBytes / sizeof(uint64_t));
        cute::SM90_TMA_LOAD_3D::copy(&block_.params.meta_map, full(stage), kPolicy, block_.meta(stage, strip),
                                     col, k_tile * C::kSlices, 0);
      }
    }
  }

  __device__ void load_a(int stage, int k_tile) const { a_.load(full(stage), block_.a_tile(stage), k_tile); }

  __device__ void await_free_stage() const { block_.control().empty[cursor_.stage].wait(cursor_.phase ^ 1); }

  __device__ void load_tiles() {
    // Constant weights needn't wait, and go all the way into the ring.
    const int first_k = block_.first_k_tile();
    int loaded = min(plan_.early, block_.k_tiles());
#pragma unroll 1
    for (int k = 0; k < loaded; ++k) load_b(k, first_k + k);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int k = 0; k < loaded; ++k, cursor_.advance(plan_.stages)) load_a(k, first_k + k);

    walk_.await_groups();
    for (bool aimed = !plan_.groups; !walk_.done(); walk_.advance(), aimed = false, loaded = 0) {
      if (!aimed) aim();
#pragma unroll 1
      for (int k = first_k + loaded, end = first_k + walk_.k_tiles(); k < end;
           ++k, cursor_.advance(plan_.stages)) {
        await_free_stage();
        load_b(cursor_.stage, k);
        load_a(cursor_.stage, k);
      }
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
  Walk<C> walk_;
  Share<C::kM, C::kK, kSliceK> a_;
  Share<C::kN, C::kBRowBytes, C::kBBoxBytes> b_;
  int stage_bytes_ = 0, b_row_ = 0;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

// The loader: the warp that keeps the ring full of operands.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/gather.cuh"

namespace fp8mm::cuda::sm90 {

// This block's share in loading one operand's tile, which `sharers` blocks need.
template <int Rows, int RowBytes, int BoxBytes, bool CanGate>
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

  // Points the share at a tile, and returns the bytes that each stage will receive. A partial tile is loaded
  // by the first sharer alone.
  __device__ int aim(int row, int end, int matrix) {
    const bool tail = operand_.has_tail && end - row < Rows;
    map_ = end <= row || (tail && first_row_) ? nullptr : tail ? &maps_.tail : &maps_.whole;
    row_ = static_cast<unsigned>(row + first_row_) / (gated() ? 2 * kGateRows : 1);
    matrix_ = operand_.batched ? matrix : 0;
    return (end <= row ? 0 : tail ? end - row : Rows) * RowBytes;
  }

  // Calls body(copy), where copy(full, tile, k_tile) loads this share of a stage and has no branch. A branch
  // that is taken costs the loader's lone thread as much as a copy does.
  template <class Body>
  __device__ void with_copy(Body&& body) const {
    if (!map_) return body([](uint64_t*, uint8_t*, int) {});
    if constexpr (CanGate) {
      if (gated()) return receivers_ ? body(Copy<true, true>{*this}) : body(Copy<true, false>{*this});
    }
    receivers_ ? body(Copy<false, true>{*this}) : body(Copy<false, false>{*this});
  }

  __device__ void load(uint64_t* full, uint8_t* tile, int k_tile) const {
    with_copy([&](auto copy) { copy(full, tile, k_tile); });
  }

  // With groups no tile is known yet, so the map for whole tiles is taken, if that is sure to be encoded.
  // Even prefetching a map that isn't is a fault.
  __device__ void prefetch_map(bool has_groups) const {
    if (map_ || (has_groups && !operand_.has_tail)) cute::prefetch_tma_descriptor(map_ ? map_ : &maps_.whole);
  }

  __device__ void prefetch(int first_k_tile, int k_tiles) const {
#pragma unroll 1
    for (int col = first_k_tile * RowBytes; map_ && col < (first_k_tile + k_tiles) * RowBytes;
         col += BoxBytes) {
      // CuTe's form of this instruction takes no policy.
      if (gated()) {
        asm volatile(
            "cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint [%0, {%1, %5, %5, %2, %3}], %4;"
            :
            : "l"(map_), "r"(col), "r"(row_), "r"(matrix_), "l"(policy_), "r"(0));
      } else {
        asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;"
                     :
                     : "l"(map_), "r"(col), "r"(row_), "r"(matrix_), "l"(policy_));
      }
    }
  }

 private:
  template <bool Gated, bool Multicast>
  struct Copy {
    const Share& share;

    __device__ void operator()(uint64_t* full, uint8_t* tile, int k_tile) const {
#pragma unroll
      for (int offset = 0; offset < RowBytes; offset += BoxBytes) {
        uint8_t* box = tile + offset * Rows + share.first_row_ * BoxBytes;
        const int col = k_tile * RowBytes + offset;
        Gated ? copy_box(full, box, col, 0, 0, share.row_) : copy_box(full, box, col, share.row_);
      }
    }

    __device__ void copy_box(uint64_t* full, uint8_t* box, auto... at) const {
      if constexpr (Multicast) {
        cute::SM90_TMA_LOAD_MULTICAST::copy(share.map_, full, share.receivers_, share.policy_, box, at...,
                                            share.matrix_);
      } else {
        cute::SM90_TMA_LOAD::copy(share.map_, full, share.policy_, box, at..., share.matrix_);
      }
    }
  };

  // Under a gate the map has two more dimensions, which interleave the halves of the weights.
  __device__ bool gated() const { return CanGate && operand_.gate_rows; }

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
        tiles_(block),
        a_(block.params.a, block.params.a_maps, block.rank_n(), plan_.cluster.n,
           block.first_sharer() + block.rank_m() * plan_.cluster.n, 1,
           C::kTransposed && plan_.stream_weights),
        b_(block.params.b, block.params.b_maps, block.rank_m(), plan_.cluster.m,
           block.first_sharer() + block.rank_n(), plan_.cluster.n, !C::kTransposed && plan_.stream_weights) {}

  // One whole warp runs this.
  __device__ void run(unsigned lane) {
    if (!plan_.groups) aim();
    block_.join([&] {
      if (cute::elect_one_sync()) warm_caches();
      __syncwarp();
    });
    if constexpr (C::kCanGather) {
      if (block_.gathers()) return gather_tiles(lane);
    }
    load_tiles();
  }

 private:
  __device__ void aim() { aim(tiles_.work()); }

  __device__ void aim(const Work& work) {
    const Params& params = block_.params;
    // TMA loads no rows of activations that are gathered or quantised here.
    const int end_row = block_.gathers() || block_.quantizes() ? 0 : work.end_row;
    stage_bytes_ = a_.aim(work.at.m, C::kTransposed ? params.a.rows : end_row, work.matrix) +
                   b_.aim(work.at.n, C::kTransposed ? end_row : params.b.rows, work.matrix) + C::kMetaBytes;
    b_row_ = work.at.n;
  }

  // Prefetches into L2, as memory would otherwise idle while the previous kernel ends. L2 stays coherent with
  // whatever that kernel still writes.
  __device__ void warm_caches() const {
    b_.prefetch_map(plan_.groups && !block_.gathers());
    a_.prefetch_map(plan_.groups);
    const int k_tiles = min(plan_.prefetched, block_.k_tiles());
    C::kTransposed ? a_.prefetch(block_.first_k_tile(), k_tiles)
                   : b_.prefetch(block_.first_k_tile(), k_tiles);
    if constexpr (C::kSparse) cute::prefetch_tma_descriptor(&block_.params.meta_map);
    if (block_.params.d_mapped) cute::prefetch_tma_descriptor(&block_.params.d_map);
  }

  __device__ uint64_t* full(int stage) const {
    return reinterpret_cast<uint64_t*>(&block_.control().full[stage]);
  }

  __device__ void load_meta(int stage, int k_tile) const {
    if constexpr (C::kSparse) {
      constexpr auto kPolicy = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
#pragma unroll
      for (int strip = 0; strip < C::kN / kMmaN; ++strip) {
        const int col = (b_row_ + strip * kMmaN) * static_cast<int>(kMetaBytes / sizeof(uint64_t));
        cute::SM90_TMA_LOAD_3D::copy(&block_.params.meta_map, full(stage), kPolicy, block_.meta(stage, strip),
                                     col, k_tile * (C::kK / kMetaCols), 0);
      }
    }
  }

  __device__ void load_a(int stage, int k_tile) const { a_.load(full(stage), block_.a_tile(stage), k_tile); }

  __device__ void load_b(int stage, int k_tile) const {
    b_.load(full(stage), block_.b_tile(stage), k_tile);
    load_meta(stage, k_tile);
  }

  __device__ void expect_bytes(int stage) const {
    block_.control().full[stage].arrive_and_expect_tx(stage_bytes_);
  }

  // This must be a stage's first load, because it tells the barrier how many bytes to expect.
  __device__ void load_weights(int stage, int k_tile) const {
    expect_bytes(stage);
    C::kTransposed ? load_a(stage, k_tile) : load_b(stage, k_tile);
  }

  __device__ void await_free_stage(Cursor at) const { block_.control().empty[at.index].wait(at.phase ^ 1); }

  // Constant weights needn't wait for the previous kernel, so they go straight into the ring.
  __device__ void load_early(int stages) const {
    const int first = block_.first_k_tile();
#pragma unroll 1
    for (int k = 0; k < stages; ++k) load_weights(k, first + k);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int k = 0; k < stages; ++k) C::kTransposed ? load_b(k, first + k) : load_a(k, first + k);
  }

  // The wait for the previous kernel comes last, so that nothing but the copies follows it.
  __device__ void load_stages(auto copy_a, auto copy_b, int first, int end) const {
    Cursor at = cursor_;
    wait_for_previous_kernel();
#pragma unroll 1
    for (int k = first; k < end; ++k, at.advance(plan_.stages)) {
      await_free_stage(at);
      expect_bytes(at.index);
      if constexpr (C::kTransposed) copy_a(full(at.index), block_.a_tile(at.index), k);
      copy_b(full(at.index), block_.b_tile(at.index), k);
      load_meta(at.index, k);
      if constexpr (!C::kTransposed) copy_a(full(at.index), block_.a_tile(at.index), k);
    }
  }

  // The whole warp follows the tiles, so that the compiler can keep TMA's operands in uniform registers.
  __device__ void load_tiles() {
    int loaded = min(plan_.early, block_.k_tiles());
    if (loaded) {
      if (cute::elect_one_sync()) load_early(loaded);
      __syncwarp();
      cursor_.skip(loaded, plan_.stages);
    }
    tiles_.await_groups();
    for (bool aimed = !plan_.groups; !tiles_.done(); tiles_.advance(), aimed = false, loaded = 0) {
      if (!aimed) aim();
      const int first = block_.first_k_tile() + loaded, end = block_.first_k_tile() + tiles_.k_tiles();
      if (cute::elect_one_sync()) {
        a_.with_copy([&](auto a) { b_.with_copy([&](auto b) { load_stages(a, b, first, end); }); });
      }
      __syncwarp();
      cursor_.skip(end - first, plan_.stages);
    }
    outlast_sharers();
  }

  __device__ void gather_tiles(unsigned lane) {
    wait_for_previous_kernel();
    for (tiles_.await_groups(); !tiles_.done(); tiles_.advance()) {
      const Work work = tiles_.work();
      const RowGather<C> rows(block_, work, lane);
      aim(work);
#pragma unroll 1
      for (int k = block_.first_k_tile(), end = k + tiles_.k_tiles(); k < end;
           ++k, cursor_.advance(plan_.stages)) {
        await_free_stage(cursor_);
        if (cute::elect_one_sync()) load_weights(cursor_.index, k);
        __syncwarp();
        rows.load(cursor_.index, k);
      }
    }
    let_next_kernel_start();
    wait_for_all_copies();
    outlast_sharers();
  }

  // Other blocks still signal this one's barriers, so its shared memory must outlive their last stages.
  __device__ void outlast_sharers() {
    if (plan_.cluster.sharers() == 1) return;
    let_next_kernel_start();
#pragma unroll 1
    for (int i = 0; i < plan_.stages; ++i, cursor_.advance(plan_.stages)) await_free_stage(cursor_);
  }

  const Block<C>& block_;
  const Plan& plan_;
  TileScheduler<C> tiles_;
  Share<C::kM, C::kK, kSwizzleBytes, C::kCanGate && C::kTransposed> a_;
  Share<C::kN, C::kBRowBytes, C::kBBoxBytes, C::kCanGate && !C::kTransposed> b_;
  int stage_bytes_ = 0, b_row_ = 0;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

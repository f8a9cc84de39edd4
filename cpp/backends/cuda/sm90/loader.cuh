// The loader: the warp that keeps the ring full of operands.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/gather.cuh"
#include "backends/cuda/sm90/look_ahead.cuh"

namespace fp8mm::cuda::sm90 {

// A tensor map comes from memory, and TMA does nothing else while it waits for one.
template <class C>
__device__ void prefetch_maps(const Params& params) {
  // Even prefetching a map that isn't encoded is a fault.
  const auto prefetch = [](const Operand& operand, const OperandMaps& maps) {
    if (operand.has_whole) cute::prefetch_tma_descriptor(&maps.whole);
    if (operand.has_tail) cute::prefetch_tma_descriptor(&maps.tail);
  };
  prefetch(params.b, params.b_maps);
  prefetch(params.a, params.a_maps);
  if constexpr (C::kSparse) cute::prefetch_tma_descriptor(&params.meta_map);
  if (C::kBuffered && params.d_mapped) cute::prefetch_tma_descriptor(&params.d_map);
}

// Loads this block's share of a or of b. A branch that is taken costs the loader's lone thread as much as a
// copy does, so each kind of copy has code of its own.
template <class C, bool OfA, bool Gated, bool Multicast>
class Share {
 public:
  __device__ explicit Share(const Block<C>& block) : block_(block) {
    const Cluster& cluster = block.plan.cluster;
    policy_ = static_cast<uint64_t>(OfA == C::kTransposed && block.plan.stream_weights
                                        ? cute::TMA::CacheHintSm90::EVICT_FIRST
                                        : cute::TMA::CacheHintSm90::EVICT_NORMAL);
    if constexpr (Multicast) {
      const int step = OfA ? 1 : cluster.n, pair = 1 + (1 << step);
      const int first = block.first_sharer() + (OfA ? block.rank_m() * cluster.n : block.rank_n());
      receivers_ = ((OfA ? cluster.n : cluster.m) == 2 ? pair : pair + (pair << 2 * step)) << first;
      offset_ = (OfA ? first_shared_rows(block).m : first_shared_rows(block).n) * kBoxBytes;
    }
  }

  __device__ void load(const Source& source, int stage, int k_tile) const {
    if (!source.map) return;
    uint64_t* full = reinterpret_cast<uint64_t*>(&block_.control().full[stage]);
#pragma unroll
    for (int col = 0; col < kRowBytes; col += kBoxBytes) {
      uint8_t* box = (OfA ? block_.a_tile(stage) : block_.b_tile(stage)) + col * kRows + offset_;
      const auto copy = [&](auto... at) {
        if constexpr (Multicast) {
          cute::SM90_TMA_LOAD_MULTICAST::copy(map(source), full, receivers_, policy_, box, at...);
        } else {
          cute::SM90_TMA_LOAD::copy(map(source), full, policy_, box, at...);
        }
      };
      if constexpr (Gated) {
        copy(k_tile * kRowBytes + col, 0, 0, source.row, source.matrix);
      } else {
        copy(k_tile * kRowBytes + col, source.row, source.matrix);
      }
    }
  }

  // Fetches a k tile into the L2 cache. CuTe's form of this instruction takes no policy.
  __device__ void prefetch(const Source& source, int k_tile) const {
#pragma unroll 1
    for (int col = k_tile * kRowBytes; source.map && col < (k_tile + 1) * kRowBytes; col += kBoxBytes) {
      if constexpr (Gated) {
        asm volatile(
            "cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint [%0, {%1, %5, %5, %2, %3}], %4;"
            :
            : "l"(map(source)), "r"(col), "r"(source.row), "r"(source.matrix), "l"(policy_), "r"(0));
      } else {
        asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;"
                     :
                     : "l"(map(source)), "r"(col), "r"(source.row), "r"(source.matrix), "l"(policy_));
      }
    }
  }

 private:
  static constexpr int kRows = OfA ? C::kM : C::kN, kRowBytes = OfA ? C::kK : C::kBRowBytes;
  static constexpr int kBoxBytes = OfA ? kSwizzleBytes : C::kBBoxBytes;

  __device__ const void* map(const Source& source) const {
    return reinterpret_cast<const uint8_t*>(&block_.params) + source.map;
  }

  const Block<C>& block_;
  uint64_t policy_;
  uint16_t receivers_ = 0;  // A mask of ranks in the cluster.
  int offset_ = 0;          // Where the share begins within a box of the whole tile.
};

// The copies that fill a stage.
template <class C, bool Gated, bool SharesA, bool SharesB>
class StageCopies {
 public:
  __device__ explicit StageCopies(const Block<C>& block) : block_(block), a_(block), b_(block) {}

  // This must be a stage's first load, because it tells the barrier how many bytes to expect.
  __device__ void load_weights(const TileLoads& loads, int stage, int k_tile) const {
    block_.control().full[stage].arrive_and_expect_tx(loads.bytes);
    C::kTransposed ? a_.load(loads.a, stage, k_tile) : load_b(loads, stage, k_tile);
  }

  __device__ void load_activations(const TileLoads& loads, int stage, int k_tile) const {
    C::kTransposed ? load_b(loads, stage, k_tile) : a_.load(loads.a, stage, k_tile);
  }

  __device__ void prefetch_weights(const TileLoads& loads, int k_tile) const {
    C::kTransposed ? a_.prefetch(loads.a, k_tile) : b_.prefetch(loads.b, k_tile);
  }

 private:
  __device__ void load_b(const TileLoads& loads, int stage, int k_tile) const {
    b_.load(loads.b, stage, k_tile);
    if constexpr (C::kSparse) {
      constexpr auto kPolicy = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
      uint64_t* full = reinterpret_cast<uint64_t*>(&block_.control().full[stage]);
#pragma unroll
      for (int strip = 0; strip < C::kN / kMmaN; ++strip) {
        const int col = (loads.meta_row + strip * kMmaN) * static_cast<int>(kMetaBytes / sizeof(uint64_t));
        cute::SM90_TMA_LOAD_3D::copy(&block_.params.meta_map, full, kPolicy, block_.meta(stage, strip), col,
                                     k_tile * (C::kK / kMetaCols), 0);
      }
    }
  }

  const Block<C>& block_;
  const Share<C, true, Gated && C::kTransposed, SharesA> a_;
  const Share<C, false, Gated && !C::kTransposed, SharesB> b_;
};

template <class C>
class Loader {
 public:
  __device__ explicit Loader(const Block<C>& block) : block_(block), plan_(block.plan), tiles_(block) {}

  // One whole warp runs this.
  __device__ void run(unsigned lane) {
    if constexpr (C::kCanGather) {
      if (block_.gathers()) return gather_tiles(lane);
    }
    for (bool starts = true; starts || tiles_.has_stages(); starts = false) {
      if (__builtin_expect(!starts, false)) look_ahead<true>(block_, tiles_, lane);
      with_copies([&](const auto& copies) {
        if (starts) await_first_loads();
        if (cute::elect_one_sync()) load_tiles(copies, starts);
      });
      __syncwarp();
      TileScheduler<C> own = tiles_;
      cursor_.skip(__popc(__ballot_sync(~0u, move_to_own_tile(own, lane))) * block_.k_tiles(), plan_.stages);
      tiles_.advance(kKnownTiles);
    }
    outlast_sharers();
  }

 private:
  // Calls body(copies) with the StageCopies for this launch.
  __device__ void with_copies(auto&& body) const {
    const auto with = [&]<bool Gated>(std::bool_constant<Gated>) {
      switch ((plan_.cluster.n > 1) + 2 * (plan_.cluster.m > 1)) {
        case 0:
          return body(StageCopies<C, Gated, false, false>(block_));
        case 1:
          return body(StageCopies<C, Gated, true, false>(block_));
        case 2:
          return body(StageCopies<C, Gated, false, true>(block_));
        default:
          return body(StageCopies<C, Gated, true, true>(block_));
      }
    };
    block_.gate_rows() ? with(std::bool_constant<C::kCanGate>()) : with(std::false_type());
  }

  // The row-scale warp finds the first tiles, while this warp's instructions are fetched.
  __device__ void await_first_loads() {
    block_.join();
    tiles_.await_groups();
    if (plan_.groups) block_.control().loads_ready.wait(0);
  }

  __device__ void await_free_stage(Cursor at) const { block_.control().empty[at.index].wait(at.phase ^ 1); }

  // Memory would idle while the previous kernel ends. So constant weights go straight into the ring, and
  // others into the L2 cache, which stays coherent with whatever that kernel still writes. Returns how many
  // stages it has loaded.
  __device__ int start(const auto& copies, const TileLoads& loads) const {
    Control<C>& control = block_.control();
    const int first = block_.first_k_tile();
    control.started.arrive();
    if (__builtin_expect(plan_.early, false)) {
      const int stages = min(plan_.early, block_.k_tiles());
#pragma unroll 1
      for (int k = 0; k < stages; ++k) copies.load_weights(loads, k, first + k);
      wait_for_previous_kernel();
#pragma unroll 1
      for (int k = 0; k < stages; ++k) copies.load_activations(loads, k, first + k);
      return stages;
    }
    // A wide block often starts too late for this, and then its prefetches would only delay its loads.
    const auto is_late = [&] { return C::kBuffered && control.previous_ended.test_wait(0); };
#pragma unroll 1
    for (int k = 0; k < min(plan_.prefetched, block_.k_tiles()) && !is_late(); ++k)
      copies.prefetch_weights(loads, first + k);
    return 0;
  }

  // One thread loads the tiles of Control::tile_loads.
  __device__ void load_tiles(const auto& copies, bool starts) const {
    const int first = block_.first_k_tile(), end = first + block_.k_tiles();
    TileScheduler<C> tiles = tiles_;
    Cursor at = cursor_;
#pragma unroll 1
    for (unsigned i = 0; i < kKnownTiles && tiles.has_stages(); ++i, tiles.advance(), starts = false) {
      const TileLoads loads = block_.control().tile_loads[i];
      int k = first;
      if (starts) {
        const int loaded = start(copies, loads);
        k += loaded;
        at = loaded == plan_.stages ? Cursor{0, 1} : Cursor{loaded, 0};
      }
#pragma unroll 1
      for (; k < end; ++k, at.advance(plan_.stages)) {
        await_free_stage(at);
        // This is inside the loop, so that the set-up that the compiler hoists out of it precedes the wait.
        wait_for_previous_kernel();
        copies.load_weights(loads, at.index, k);
        copies.load_activations(loads, at.index, k);
      }
    }
  }

  __device__ void gather_tiles(unsigned lane) {
    block_.join();
    wait_for_previous_kernel();
    for (tiles_.await_groups(); !tiles_.done(); tiles_.advance()) {
      const Work work = tiles_.work();
      const RowGather<C> rows(block_, work, lane);
      const TileLoads loads = loads_of(block_, work);
#pragma unroll 1
      for (int k = block_.first_k_tile(), end = k + tiles_.k_tiles(); k < end;
           ++k, cursor_.advance(plan_.stages)) {
        await_free_stage(cursor_);
        if (cute::elect_one_sync())
          with_copies([&](const auto& copies) { copies.load_weights(loads, cursor_.index, k); });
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
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

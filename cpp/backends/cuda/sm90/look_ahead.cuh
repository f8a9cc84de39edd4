// Where TMA finds this block's part of each tile. A lone thread takes so long to work that out that the ring
// would run dry between tiles. So the lanes of a warp do it for a batch of tiles at once, and leave the
// results in shared memory.
#pragma once

#include "backends/cuda/sm90/scheduler.cuh"

namespace fp8mm::cuda::sm90 {

// The blocks that need the same rows of an operand each load a part of them for all. This is where this
// block's part begins.
template <class C>
__device__ Origin first_shared_rows(const Block<C>& block) {
  const Cluster& cluster = block.plan.cluster;
  return {block.rank_n() * C::kM >> exponent_of(cluster.n), block.rank_m() * C::kN >> exponent_of(cluster.m)};
}

template <class C>
__device__ TileLoads loads_of(const Block<C>& block, const Work& work) {
  const Params& params = block.params;
  // TMA loads no rows of activations that are gathered or quantised here.
  const int end_row = block.gathers() || block.quantizes() ? 0 : work.end_row;
  TileLoads loads{.bytes = C::kMetaBytes, .meta_row = work.at.n};
  const auto source = [&]<bool OfA>(int row, int rows, int first_shared) {
    constexpr bool kOfWeights = OfA == C::kTransposed;
    constexpr uint32_t kMaps = OfA ? offsetof(Params, a_maps) : offsetof(Params, b_maps);
    const Operand& operand = OfA ? params.a : params.b;
    const int left = max((kOfWeights ? operand.rows : end_row) - row, 0);
    // A partial tile is loaded by the first sharer alone.
    const bool tail = operand.has_tail && left < rows, idle = !left || (tail && first_shared);
    loads.bytes += (tail || !left ? left : rows) * (OfA ? C::kK : C::kBRowBytes);
    // Under a gate the map has two more dimensions, which interleave the halves of the weights.
    const unsigned rows_per_step = kOfWeights && block.gate_rows() ? 2 * kGateRows : 1;
    return Source{idle ? 0 : kMaps + (tail ? uint32_t{offsetof(OperandMaps, tail)} : 0),
                  static_cast<int>((row + first_shared) / rows_per_step), operand.batched ? work.matrix : 0};
  };
  const Origin shared = first_shared_rows(block);
  loads.a = source.template operator()<true>(work.at.m, C::kM, shared.m);
  loads.b = source.template operator()<false>(work.at.n, block.tile_n(), shared.n);
  return loads;
}

// Lane i takes the tile that comes i after the scheduler's current one. Returns whether there is such a tile.
template <class C>
__device__ bool move_to_own_tile(TileScheduler<C>& tiles, unsigned lane) {
  tiles.advance(min(lane, kKnownTiles));
  return lane < kKnownTiles && tiles.has_stages();
}

// One whole warp fills Control::tile_loads, from the scheduler's current tile on.
template <bool MayHaveGroups, class C>
__device__ void look_ahead(const Block<C>& block, TileScheduler<C> tiles, unsigned lane) {
  if (move_to_own_tile(tiles, lane))
    block.control().tile_loads[lane] = loads_of(block, tiles.template work<MayHaveGroups>());
  __syncwarp();
}

}  // namespace fp8mm::cuda::sm90

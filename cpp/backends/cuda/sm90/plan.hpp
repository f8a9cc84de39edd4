// The run-time shape of a launch: how tiles spread over the device, and how shared memory is divided.
#pragma once

#include "backends/cuda/sm90/tile.hpp"
#include "core/backend.hpp"

namespace fp8mm::cuda::sm90 {

// A cluster is n x m tiles, each computed by `split` blocks that divide k. n and m are powers of two.
struct Cluster {
  int n, m, split;

  constexpr int sharers() const { return n * m; }
  constexpr int blocks() const { return n * m * split; }
};

struct Plan {
  Cluster cluster;
  int clusters;         // In the grid. Each takes every clusters-th piece of work.
  int blocks_per_unit;  // 2 if shared memory leaves room for another block, of this kernel or the next.
  int work_m, work_n;   // The problem, in clusters' worth of tiles.
  int panel;            // Work runs down this many along m before it moves along n, to stay in the L2 cache.
  int k_tiles;          // In the whole of k.
  int k_share;          // The k tiles of each block of a split. The last may have fewer, but not none.
  int a_rows;           // Loaded per tile: fewer than the tile's if a has no more.
  int stages;           // In the ring.
  int slots;            // Each group's buffers for chunks of d.
  int owned_chunks;     // The chunks of a tile that each block of a split finishes.
  int prefetched;       // k tiles of b fetched into the L2 cache while the previous kernel ends.
  int early;            // Or into the ring, if b is constant.
  int lead;             // The next kernel may start this many k tiles before this one's last.
  bool stream_b;        // Each byte of b is read once, so it shouldn't push anything out of the L2 cache.
  int staging_offset;   // In shared memory, as are the next two.
  int exchange_offset;
  int shared_bytes;
};

// Fills in `plan`, or says why there is none, in words that complete "it can't, because ...".
const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Cluster cluster, Plan& plan);

// Whether a tile can run in such a cluster at all.
bool can_form(const Tile& tile, Cluster cluster);

}  // namespace fp8mm::cuda::sm90

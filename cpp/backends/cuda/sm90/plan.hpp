// The run-time shape of a launch: how tiles spread over the device, and how shared memory is divided.
// Problems here are oriented as the kernel sees them.
#pragma once

#include "backends/cuda/sm90/tile.hpp"
#include "core/backend.hpp"

namespace fp8mm::cuda::sm90 {

inline constexpr int kMaxGroups = 1023;  // Their table has to fit beside the ring.

// A cluster is m x n tiles, each computed by `split` blocks that divide k. m and n are powers of two.
struct Cluster {
  int m, n, split;

  constexpr int sharers() const { return m * n; }
  constexpr int blocks() const { return m * n * split; }
};

struct Plan {
  Cluster cluster;
  int clusters;         // In the grid. Each takes every clusters-th piece of work.
  int blocks_per_unit;  // 2 if shared memory leaves room for another block, of this kernel or the next.
  int work_m, work_n;   // One matrix, in clusters' worth of tiles. For groups: all of them, at typical sizes.
  int batch;            // Matrices of that size.
  int groups;           // 0 unless grouped.
  int panel;            // Work runs down this many along m before it moves along n, to stay in the L2 cache.
  int k_tiles[kMaxCluster + 1];  // Block i of a split takes those from [i] to [i + 1].
  int stages;                    // In the ring.
  int slots;                     // Buffers for chunks of d.
  int owned_chunks;              // The chunks of a tile that each block of a split finishes.
  int prefetched;                // k tiles of b fetched into the L2 cache while the previous kernel ends.
  int early;                     // Or into the ring, if b is constant.
  int lead;                      // The next kernel may start this many k tiles before this one's last.
  bool stream_weights;           // Each is read once, so they shouldn't push anything out of the L2 cache.
  int staging_offset;            // In shared memory, as are the next two.
  int exchange_offset;
  int groups_offset;
  int shared_bytes;

  constexpr int work() const { return work_m * work_n * batch; }
};

// Fills in `plan`, or says why there is none, in words that complete "it can't, because ...".
const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Cluster cluster, Plan& plan);

// Whether a tile can run in such a cluster at all.
bool can_form(const Tile& tile, Cluster cluster);

}  // namespace fp8mm::cuda::sm90

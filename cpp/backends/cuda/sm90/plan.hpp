// The run-time shape of a launch: how tiles spread over the device, and how shared memory is divided.
// Problems here are oriented as the kernel sees them.
#pragma once

#include "backends/cuda/divisor.hpp"
#include "backends/cuda/sm90/tile.hpp"
#include "core/backend.hpp"

namespace fp8mm::cuda::sm90 {

inline constexpr int kMaxGroups = 1024;  // The table of groups has to fit in shared memory beside the ring.

// A cluster is m x n tiles, each computed by `split` blocks that divide k. m and n are 1, 2 or 4.
struct Cluster {
  int m, n, split;

  constexpr int sharers() const { return m * n; }
  constexpr int blocks() const { return m * n * split; }
};

struct Plan {
  Cluster cluster;
  int tile_n;           // The rows of b in a tile. A narrow one may use fewer than it has room for.
  int clusters;         // The grid's clusters. Cluster i takes work items i, i + clusters, and so on.
  int blocks_per_unit;  // 2 if shared memory leaves room for another block, of this kernel or the next.
  // The work items of one matrix along m and n; an item is a cluster's tiles. With groups, they count all
  // groups together, at typical sizes.
  int work_m, work_n;
  int batch;            // The matrices, each of work_m by work_n items.
  int groups;           // 0 unless there are groups, consecutive or masked.
  bool masked;          // Each group's rows start a matrix of their own.
  bool gathers;         // The rows of the activations are scattered.
  bool quantizes;       // The activations are floats, which the kernel quantises.
  bool zero_rest;       // The rows past the last group are written, as zeros.
  bool stream_weights;  // No weight is read twice, so they shouldn't push anything out of the L2 cache.
  // Work runs down a panel of this many items along m before it moves along n, to stay in the L2 cache. The
  // last panel has what is left.
  Divisor panel, last_panel;
  Divisor panel_items;           // The work items in a whole panel.
  int k_tiles[kMaxCluster + 1];  // Block i of a split takes the k tiles from k_tiles[i] up to k_tiles[i + 1].
  int stages;                    // The stages in the ring.
  int buffers;                   // Store buffers, for patches on their way to d.
  int patch_bytes;
  int owned_chunks;       // The chunks of a tile that each block of a split finishes.
  int prefetched;         // k tiles of the weights fetched into the L2 cache while the previous kernel ends.
  int early;              // k tiles of constant weights loaded into the ring while the previous kernel ends.
  int lead;               // The next kernel may start this many k tiles before this one's last.
  int residual_pause_ns;  // The store warp sleeps this long before it loads each patch of the residual.
  // Positions in shared memory, and its size.
  int buffers_offset, exchange_offset, groups_offset, shared_bytes;

  constexpr int work() const { return work_m * work_n * batch; }
  // Whether a block shares neither its multiprocessor nor its tile with another.
  constexpr bool is_alone() const { return blocks_per_unit == 1 && cluster.split == 1; }
};

// The rows of the activations, in all groups together. The sizes of masked groups are on the device, so for
// them this is a guess.
int64_t expected_rows(const Gemm& gemm, const Tile& tile);

// Fills in `plan`, or says why there is none, in words that complete "it can't, because ...".
const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Cluster cluster, Plan& plan);

// Whether a tile can run in such a cluster at all.
bool can_form(const Tile& tile, Cluster cluster);

}  // namespace fp8mm::cuda::sm90

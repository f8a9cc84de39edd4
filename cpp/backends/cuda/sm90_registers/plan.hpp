// How one problem is spread over the device, and how a block divides its shared memory for it.
#pragma once

#include <optional>

#include "backends/cuda/sm90_registers/tile.hpp"

namespace fp8mm::cuda::sm90_registers {

// A number below 2^31, times the multiplier and shifted right by 31 + shift, gives the quotient.
struct Divisor {
  uint32_t multiplier;
  int shift;
};

// The size of an operand's blocks, and the strides of their scales in bytes.
struct ScaleBlocks {
  Divisor rows, cols;
  int64_t matrix_bytes, row_bytes, col_bytes;
  bool packed;  // A row's scales for the steps of a stage are one aligned load.
};

struct Plan {
  int formats;  // 1 if a is e5m2, plus 2 if b is.
  Layout layout;
  bool gated;
  int to_ups;  // Under a gate, what the second half of a tile adds to its rows to find those of b.

  int row_tiles, col_tiles;  // With groups, row_tiles is an upper bound.
  int panel;                 // Tiles are taken down this many rows of tiles, and then across.
  int clusters;              // Cluster i takes tiles i, i + clusters, ...
  int blocks_per_unit;       // As many as the shared memory leaves room for.
  // The blocks of a cluster, which divide k. A cluster of several takes only one tile.
  int split;
  // The k tile at which each block of a split begins, and where the last one ends.
  int k_tiles[kMaxCluster + 1];

  // The tensor cores sum a slice of 1, 2 or 4 steps, which one scale of each operand covers.
  int slice_steps;
  // Whether an operand's scales multiply each slice's sums. Otherwise they multiply the finished ones.
  bool slices_scale_a, slices_scale_b;
  ScaleBlocks a_blocks, b_blocks;

  // whole_packets: d and any residual have 16-bit types and aligned rows. plain: that holds, and there is no
  // activation or residual.
  bool whole_packets, plain;

  int stages, stage_bytes;
  int a_box_rows;  // A product with fewer rows than the tile loads only those.
  int tma_bytes;   // The bytes that TMA brings for each stage.
  int scales_offset, inbox_offset, shared_bytes;

  // Stages of weights that are asked for before the previous kernel has ended: into the ring if the weights
  // are constant, and otherwise into the L2 cache.
  int early, prefetched;
  int lead;             // The next kernel may start when this many stages are left.
  bool stream_weights;  // The weights are read only once, so the cache needn't keep them.

  constexpr int tiles() const { return row_tiles * col_tiles; }
  constexpr bool uses_copy_warps() const { return slices_scale_b || layout == Layout::kUnalignedRows; }
};

// The layout of the weights, or nothing if the tile can't read them where they lie.
std::optional<Layout> layout_of(const Matrix& b, int64_t rows, int64_t cols, const Tile& tile);

// Whether the tile has shared memory for that split.
bool can_split(const Tile& tile, int split);

// Returns why the kernel can't take the problem, or null.
const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, int split, Plan& plan);

}  // namespace fp8mm::cuda::sm90_registers

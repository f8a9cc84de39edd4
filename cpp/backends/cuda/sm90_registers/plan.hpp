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

// How blocks work together.
struct Schedule {
  const char* name;
  int split;
  bool paired = false, folded = false;  // See Plan.
};

// Each kernel offers those that fit its tile.
inline constexpr Schedule kSchedules[] = {{"split1", 1},
                                          {"split2", 2},
                                          {"split3", 3},
                                          {"split4", 4},
                                          {"split5", 5},
                                          {"split8", 8},
                                          {"pair", 1, true},
                                          {"fold2", 2, false, true},
                                          {"fold4", 4, false, true}};

// The block of a split that finishes a warp's columns, and their place among those that it finishes.
struct Owner {
  uint8_t block, place;
};

struct Plan {
  int formats;  // 1 if a is e5m2, plus 2 if b is.
  Layout layout;
  bool gated;
  // Under a gate, a warp usually has 8 gates and their ups. Column-major weights come in runs of 16 rows, so
  // then an even warp has 16 gates, and the next warp has their ups.
  bool ups_in_next_warp;
  int to_second_half;  // What the second half of a tile adds to its rows to find those of b.

  // If set, a cluster is two blocks with the same rows of a, which each load half of those for both. The
  // counts below are then of pairs of tiles.
  bool paired;
  int row_tiles, col_tiles;  // With groups, row_tiles is an upper bound.
  int panel;                 // Tiles are taken down this many rows of tiles, and then across.
  int clusters;              // Cluster i takes tiles i, i + clusters, ...
  int blocks_per_unit;       // As many as the shared memory leaves room for.
  // The blocks of a cluster, which divide k. A cluster of several takes only one tile.
  int split;
  // If set, a block has only half a tile's rows of b, and its two groups take the stages in turn. That
  // spreads a product over more multiprocessors than clusters alone can reach.
  bool folded;
  // The k tile at which each block of a split begins, and where the last one ends.
  int k_tiles[kMaxCluster + 1];
  Owner owners[kMathWarps];
  int inbox_bytes[kMaxCluster];  // What each block of a split receives.

  // The tensor cores sum a slice of 1, 2 or 4 steps, which one scale of each operand covers.
  int slice_steps;
  // Whether the scales multiply each slice's sums. Otherwise they multiply the finished ones.
  bool scales_slices;
  // Whether the scales are e8m0 and multiply the weights instead. A slice is then a step.
  bool scales_weights;
  bool rows_share_scales;  // The two rows of b that a thread holds always lie in one block.
  ScaleBlocks a_blocks, b_blocks;
  bool packed_e8m0;  // Every scale that there is has that type, and is packed.

  // whole_packets: d and any residual have 16-bit types and aligned rows. plain: that holds, there is no
  // residual and no activation but a gate, and d's row stride fits 32 bits.
  bool whole_packets, plain;

  int stages, stage_bytes;
  int copy_warps;  // Those that have work.
  int a_box_rows;  // A product with fewer rows than the tile loads only those.
  int tma_bytes;   // The bytes that TMA brings for each stage.
  int scales_offset, inbox_offset, shared_bytes;

  // Stages of weights that are asked for before the previous kernel has ended: into the ring if the weights
  // are constant, and otherwise into the L2 cache.
  int early, prefetched;
  int lead;             // The next kernel may start when this many stages are left.
  bool stream_weights;  // The weights are read only once, so the cache needn't keep them.

  constexpr int ways() const { return split << folded; }  // The parts of k whose sums are added up.
  constexpr bool ups_in_thread() const { return gated && !ups_in_next_warp; }
  constexpr int tiles() const { return row_tiles * col_tiles; }
};

// The layout of the weights, or nothing if the tile can't read them where they lie.
std::optional<Layout> layout_of(const Matrix& b, int64_t rows, int64_t cols, const Tile& tile);

// Whether the tile can follow the schedule on some problem.
bool can_follow(const Tile& tile, Schedule schedule);

// Returns why the kernel can't take the problem, or null.
const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Schedule schedule,
                      Plan& plan);

}  // namespace fp8mm::cuda::sm90_registers

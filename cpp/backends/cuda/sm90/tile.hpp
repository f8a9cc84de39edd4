// The compile-time shape of a Hopper kernel, and every size that follows from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "vendor/host.hpp"

namespace fp8mm::cuda::sm90 {

inline constexpr int kMmaN = 64;          // The rows of b in one wgmma: a strip.
inline constexpr int kMmaK = 32;          // The products that one wgmma sums.
inline constexpr int kPromotionK = 128;   // The products that the tensor cores sum before float32 takes over.
inline constexpr int kScaleBlockK = 128;  // The columns that one block scale covers.
inline constexpr int kSwizzleBytes = 128;  // The longest swizzled row of shared memory.
inline constexpr int kSwizzleRows = 8;
inline constexpr int kSwizzleAlignment = kSwizzleBytes * kSwizzleRows;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpThreads;
inline constexpr int kFragmentRows = 8;  // A fragment: the rows of a of which a thread holds four sums.
// Under a gate, a tile takes this many rows of gate weights, then the same rows of up weights, and so on.
// That leaves each gate's sum in the same thread as its up's.
inline constexpr int kGateRows = 8;
inline constexpr int kCopyBytes = 16;  // The bytes in one asynchronous copy by a thread.
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxStoreBuffers = 8;
inline constexpr int kQuantizingWarps = 4;
inline constexpr int kScaleBatch = 8;  // Block scales arrive for this many blocks along k at a time.

enum class Kind {
  kDense,   // Row or tensor scales.
  kBlock,   // Scales that change every kScaleBlockK columns.
  kSparse,  // b is 2:4.
};

// b is always the operand on wgmma's fixed 64-row side. Usually that is the weights. A transposed kernel
// computes d's transpose from swapped operands, so within it a, b, m and n are the caller's b, a, n and m.
struct Tile {
  Kind kind;
  bool transposed;
  int m, n;         // Rows of a and of b.
  int k;            // Columns in one stage. Narrow tiles take more, to spread the cost of a stage.
  int groups;       // Warp groups that multiply.
  bool pingpong;    // The two groups take tiles in turn. Otherwise all groups divide each tile along n.
  bool fast;        // Sums stay in the tensor cores.
  bool takes_e5m2;  // If set, there is a mainloop for each pair of e4m3 and e5m2, and not only for e4m3.

  constexpr bool sparse() const { return kind == Kind::kSparse; }
  constexpr bool block_scales() const { return kind == Kind::kBlock; }
  constexpr int activation_rows() const { return transposed ? n : m; }
  constexpr int weight_rows() const { return transposed ? m : n; }

  // The groups that work on one tile, and the strips of b that each of them takes.
  constexpr int tile_groups() const { return pingpong ? 1 : groups; }
  constexpr int strips() const { return n / (tile_groups() * kMmaN); }
  // The rows of a in one wgmma. The widest tiles have registers for the partial sums of only half their rows.
  constexpr int mma_m() const { return !fast && m > 192 ? m / 2 : m; }
  // b_row_bytes() is the length of a row of b in a stage, and so also the number of products that a stage
  // adds to a sum. b_box_bytes() is its length in one of TMA's boxes.
  constexpr int b_row_bytes() const { return sparse() ? k / 2 : k; }
  constexpr int b_box_bytes() const { return std::min(b_row_bytes(), kSwizzleBytes); }
  constexpr int partials() const { return fast ? 0 : b_row_bytes() / kPromotionK; }
  constexpr int sum_registers() const { return strips() * m / 2; }
  constexpr int partial_registers() const { return partials() * mma_m() / 2; }

  // Whether two groups take strict turns at the tensor cores, and start each tile before the epilogue of the
  // one before. That pays where one long run of wgmmas is a group's whole stage, and registers are to spare.
  constexpr bool alternates() const {
    const bool has_one_run = !fast && groups == 2 && strips() == 1 && mma_m() == m;
    return has_one_run && (block_scales() ? transposed : !sparse() && m > 128);
  }

  // Narrow tiles write d straight from registers. The others pass it through store buffers in shared memory.
  constexpr bool buffered() const { return transposed || m * n > kMmaN * kMmaN; }
  // Whether two blocks may share a multiprocessor. Wider tiles need all of its shared memory for their ring.
  constexpr bool pairs_up() const { return !buffered(); }
  // Whether the multiplying groups need registers from the other warps (the servers), which must then be a
  // whole warp group.
  constexpr bool borrows_registers() const {
    const int scales = transposed ? 8 : block_scales() ? m / 4 : 0;
    return groups > 2 || (groups == 2 && sum_registers() + partial_registers() + chunk_rows() + scales > 160);
  }
  // The registers that a server's thread keeps if the groups borrow.
  constexpr int server_registers() const {
    return groups > 2 ? 32 : sum_registers() + partial_registers() >= 192 ? 40 : 56;
  }
  constexpr int threads(bool quantizes) const {
    const int servers = borrows_registers() ? kGroupWarps : 2 + buffered() + block_scales();
    return groups * kGroupThreads + (servers + quantizes * kQuantizingWarps) * kWarpThreads;
  }

  // The epilogue takes a's rows in chunks: few, to save barriers, but enough to share out in a split, and no
  // larger than the registers beside the sums can hold.
  constexpr int chunk_rows() const {
    const int widest = sum_registers() > 160 ? 32 : 64;
    if (transposed) return std::gcd(m, widest);
    int rows = kFragmentRows;
    while (m % (2 * rows) == 0 && 2 * rows * 3 <= m && rows < widest) rows *= 2;
    return rows;
  }
  constexpr int chunks() const { return m / chunk_rows(); }
  // The store buffers that are handed over behind one fence. A fence is slow while other wgmmas run.
  constexpr int buffers_per_fence() const { return pingpong ? 2 : 1; }
  // The part of d that is one chunk of one strip: a patch. A gate halves its columns.
  constexpr int patch_rows() const { return transposed ? kMmaN : chunk_rows(); }
  constexpr int patch_cols() const { return transposed ? chunk_rows() : kMmaN; }
  // An FP8 result needs each block of 1x128 values within one warp.
  constexpr bool can_write_fp8() const {
    return transposed && !sparse() && m % kScaleBlockK == 0 && strips() == 1;
  }
  constexpr bool can_write_sparse() const { return can_write_fp8() && m == kSparseHiddenBlock; }

  // Whether 2:4 activations may have scales that change along k. Only one strip leaves registers for those.
  constexpr bool takes_sparse_scales() const { return sparse() && transposed && strips() == 1; }

  // A quantising warp fills a stage with eight columns from each lane.
  constexpr bool can_quantize() const { return kind == Kind::kDense && m == 16 && k == 8 * kWarpThreads; }
  // Copying rows is slower than TMA. It only keeps up where each row meets many weights.
  constexpr bool can_gather() const { return !sparse() && transposed && m >= 256; }

  // The weights' block scales are read once for each segment of the tile, which no edge of a block may cut.
  // Only a kernel that isn't transposed can also read them for each row.
  constexpr int segment_rows() const { return transposed ? std::gcd(m, kScaleBlockK) : 2 * kGateRows; }
  // A gate doubles the products of scales for each segment, which costs too much where those are short.
  constexpr bool can_gate() const {
    if (!transposed) return !sparse();
    return chunk_rows() > 2 * kGateRows && (!block_scales() || segment_rows() >= kMmaN);
  }
  constexpr int scale_batches() const { return m * n > 128 * 64 ? 2 : 3; }
  // The floats from one row of BlockScales' arrays to the next, padded against bank conflicts.
  constexpr int a_scale_pitch() const { return transposed ? 2 * m / segment_rows() : m + 4; }
  constexpr int b_scale_pitch() const { return scale_batches() * kScaleBatch + 4; }
  constexpr int block_scale_bytes() const {
    return block_scales() * 4 * (n * b_scale_pitch() + scale_batches() * kScaleBatch * a_scale_pitch());
  }

  constexpr int meta_bytes() const { return sparse() ? n * k / 8 : 0; }
  constexpr int stage_bytes() const { return n * b_row_bytes() + m * k + meta_bytes(); }
  // At least the size of Control, in shared_memory.cuh.
  constexpr int control_bytes() const {
    constexpr int kOfEveryKernel = 1232;  // Barriers, the loader's tiles and the targets.
    const int row_scale_bytes = 2 * 4 * (m + n + weight_rows());
    const int bytes = kOfEveryKernel + row_scale_bytes + can_gather() * 4 * n + block_scale_bytes();
    return static_cast<int>(round_up(bytes, kSwizzleAlignment));
  }
};

}  // namespace fp8mm::cuda::sm90

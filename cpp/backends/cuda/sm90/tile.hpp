// The compile-time shape of a Hopper kernel, and every size that follows from it.
#pragma once

#include <cstdint>

#include "fp8mm.h"

namespace fp8mm::cuda::sm90 {

inline constexpr int kSliceK =
    128;  // One swizzled row of shared memory, and the most products between promotions.
inline constexpr int kMmaN = 64;  // The rows of b in one wgmma.
inline constexpr int kMmaK = 32;
inline constexpr int kWarpThreads = 32;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpThreads;
inline constexpr int kBandRows = 8;  // The rows of d of which a thread holds four values per wgmma.
inline constexpr int kSwizzleBytes = 128;
inline constexpr int kSwizzleRows = 8;
inline constexpr int kSwizzleAlignment = kSwizzleBytes * kSwizzleRows;
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxSlots = 8;
inline constexpr int kControlHeaderBytes = 512;

struct Tile {
  int m, n;    // Rows of a and of b.
  int k;       // In one stage of the ring. Narrow tiles take several slices, to spread the cost of a stage.
  int groups;  // Warp groups that multiply. They divide n.
  bool fast;   // Sums stay in the tensor cores.
  fp8mm_type a_format;

  constexpr int slices() const { return k / kSliceK; }
  // Each group's rows of b, in wgmmas.
  constexpr int strips() const { return n / (groups * kMmaN); }
  // A thread's sums, partial sums and epilogue values.
  constexpr int value_registers() const {
    return strips() * m / 2 + (fast ? 0 : slices() * m / 2) + chunk_rows();
  }

  // Whether two blocks may share a multiprocessor. Wider tiles need all of its shared memory for their ring.
  constexpr bool pairs_up() const { return !staged() || m < kMmaN; }
  // Whether the multiplying groups need registers from the loading one, which must then be a whole group.
  constexpr bool borrows_registers() const { return groups > 2 || (groups == 2 && value_registers() > 160); }
  constexpr int threads() const {
    return groups * kGroupThreads + (borrows_registers() ? kGroupThreads : 2 * kWarpThreads);
  }

  // Narrow tiles write d straight from registers. The others pass it through shared memory.
  constexpr bool staged() const { return m * n > 64 * 64; }
  // The epilogue works through a tile in chunks of rows: few, to save barriers, but enough to share out in a
  // split.
  constexpr int chunk_rows() const {
    int rows = kBandRows;
    while (m % (2 * rows) == 0 && 2 * rows * 3 <= m) rows *= 2;
    return rows;
  }
  constexpr int chunks() const { return m / chunk_rows(); }

  constexpr int stage_bytes() const { return (m + n) * k; }
  constexpr int slot_bytes(int element_bytes) const {
    return staged() ? chunk_rows() * groups * kMmaN * element_bytes : 0;
  }
  // Barriers, then scales and bias.
  constexpr int control_bytes() const {
    const int bytes = kControlHeaderBytes + (m + 2 * n) * 4;
    return (bytes + kSwizzleAlignment - 1) / kSwizzleAlignment * kSwizzleAlignment;
  }
};

}  // namespace fp8mm::cuda::sm90

// The sizes of an Ampere or Ada kernel, and all that follows from them.
#pragma once

#include <algorithm>

#include "core/types.hpp"

namespace fp8mm::cuda::sm80 {

// The first GPU with the instruction that multiplies: float16 for Ampere, FP8 for Ada.
enum class Generation { kAmpere = 80, kAda = 89 };

inline constexpr int kStep = 64;   // The columns that a warp multiplies at a time.
inline constexpr int kChunk = 16;  // The bytes of one copy.

inline constexpr int kScaleCols = 128;  // The width of the blocks whose scales may vary along k.
inline constexpr int kLargestSharedBytes = 227 * 1024;  // Of any GPU's multiprocessor.

struct Tile {
  Generation generation;
  fp8mm_type a_format;  // A 16-bit float type in a weight-only kernel.
  int m, n, k;
  int warps_m, warps_n, warps_k;
  int stages;
  // The kernel can apply scales that vary along k. Unless it is weight-only, it needs them.
  bool block_scales;

  constexpr int warps() const { return warps_m * warps_n * warps_k; }
  constexpr int threads() const { return 32 * warps(); }
  constexpr int warp_m() const { return m / warps_m; }
  constexpr int warp_n() const { return n / warps_n; }
  constexpr bool weight_only() const { return is_float(a_format); }
  constexpr int a_row_bytes() const { return k * bytes_of(a_format); }
  constexpr int stage_bytes() const { return m * a_row_bytes() + n * k; }
  // The blocks of scales in a stage.
  constexpr int scale_blocks() const { return k > kScaleCols ? k / kScaleCols : 1; }

  // Warps that split k add their sums in the memory of the ring.
  constexpr int ring_bytes() const {
    return std::max<int>(stages * stage_bytes(), warps_k > 1 ? warps_k * m * n * sizeof(float) : 0);
  }

  // Scales that vary along k have a ring of their own, at the end.
  constexpr int shared_bytes(bool varying = false) const {
    return ring_bytes() + (m + 2 * n + (varying ? stages * scale_blocks() * (m + n) : 0)) * sizeof(float);
  }

  // The blocks that a multiprocessor's registers must hold: 16 warps if each has few sums, else 8, but no
  // more than shared memory can.
  constexpr int resident_blocks() const {
    return std::min((warp_m() * warp_n() <= 32 * 32 && !block_scales ? 16 : 8) / warps(),
                    kLargestSharedBytes / shared_bytes());
  }
};

}  // namespace fp8mm::cuda::sm80

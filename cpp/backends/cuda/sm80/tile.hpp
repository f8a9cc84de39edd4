// The sizes of an Ampere or Ada kernel, and all that follows from them.
#pragma once

#include <algorithm>

#include "backends/gpu/tiling.hpp"

namespace fp8mm::cuda::sm80 {

// The first GPU with the instruction that multiplies: float16 for Ampere, FP8 for Ada.
enum class Generation { kAmpere = 80, kAda = 89 };

inline constexpr int kStep = 64;   // The columns that a warp multiplies at a time.
inline constexpr int kChunk = 16;  // The bytes of one copy.

inline constexpr int kScaleCols = 128;  // The width of the blocks whose scales may vary along k.
inline constexpr int kSumsPadding =
    4;  // After each row of finished sums, so that a warp writes to all banks.
inline constexpr int kLargestSharedBytes = 227 * 1024;  // Of any GPU's multiprocessor.

// What a stage has in an operand's rows.
enum class Form {
  kCodes,
  kFloats,  // 16-bit values, as they are stored.
  // Codes that become float16 where they are. The first pair of each four takes their place, and the second
  // goes to the same place in a second matrix.
  kWidened,
};

// Which part of the product a block is working on. It is in shared memory, to spare the mainloop's registers.
struct alignas(16) TilePlace {
  gpu::TileRows rows;
  uint32_t first_n;
};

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
  // Where several warps need the same rows of a, Ampere widens those once, in shared memory.
  constexpr Form a_form() const {
    if (weight_only()) return Form::kFloats;
    return generation == Generation::kAmpere && warps_n > 1 ? Form::kWidened : Form::kCodes;
  }
  constexpr int a_row_bytes() const { return k * bytes_of(a_format); }
  constexpr int a_bytes() const { return m * k * (a_form() == Form::kCodes ? 1 : 2); }
  constexpr int stage_bytes() const { return a_bytes() + n * k; }
  // The blocks of scales in a stage.
  constexpr int scale_blocks() const { return k > kScaleCols ? k / kScaleCols : 1; }

  // The finished sums pass through the memory of the ring.
  constexpr int ring_bytes() const {
    return std::max<int>(stages * stage_bytes(), warps_k * m * (n + kSumsPadding) * sizeof(float));
  }

  // The tile's place, and then its scales and bias, follow the ring. Scales that vary along k have a ring of
  // their own there, until the products are done.
  constexpr int shared_bytes(bool varying = false) const {
    return ring_bytes() + sizeof(TilePlace) +
           std::max(m + 2 * n, varying ? stages * scale_blocks() * (m + n) : 0) * sizeof(float);
  }

  // The blocks that a multiprocessor's registers must hold: 16 warps if each has few sums, else 12 or 8, but
  // no more than shared memory can.
  constexpr int resident_blocks() const {
    const int sums = warp_m() * warp_n() / 32 * (block_scales || generation == Generation::kAda ? 2 : 1);
    return std::min((sums <= 32 ? 16 : sums <= 64 ? 12 : 8) / warps(), kLargestSharedBytes / shared_bytes());
  }
};

}  // namespace fp8mm::cuda::sm80

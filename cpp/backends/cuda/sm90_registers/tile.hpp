// The compile-time shape of a kernel that takes the weights through registers, and the sizes that follow.
#pragma once

#include "vendor/host.hpp"

namespace fp8mm::cuda::sm90_registers {

inline constexpr int kStepK = 32;          // The columns that a warp takes into registers at a time.
inline constexpr int kSwizzleBytes = 128;  // A swizzled row of shared memory.
inline constexpr int kSwizzleRows = 8;
inline constexpr int kSwizzleAlignment = kSwizzleBytes * kSwizzleRows;
inline constexpr int kPieceBytes = 16;  // What the swizzle, ldmatrix and cp.async each move as one.

inline constexpr int kMathWarps = 8;
inline constexpr int kCopyWarps = 3;
inline constexpr int kThreads = (kMathWarps + 1 + kCopyWarps) * kWarpThreads;
inline constexpr int kWarpCols = 16;   // A warp's rows of b, and so its columns of sums.
inline constexpr int kChunkRows = 16;  // The rows of d that the epilogue transposes at a time.
// Floats from one row of a chunk to the next. The padding avoids bank conflicts.
inline constexpr int kChunkPitch = kWarpCols + 4;
inline constexpr int kMaxStages = 12;

// How the weights lie in memory. Unaligned columns lie in a stage as aligned ones do.
enum class Layout { kRowMajor, kColumnMajor, kUnalignedRows, kUnalignedColumns };

constexpr bool is_by_column(Layout layout) {
  return layout == Layout::kColumnMajor || layout == Layout::kUnalignedColumns;
}
// Whether TMA can't bring the weights, so that the copy warps do.
constexpr bool is_unaligned(Layout layout) { return layout >= Layout::kUnalignedRows; }

struct Tile {
  int m, n;          // Rows of a and of b.
  fp8mm_type input;  // The type of a. e4m3 stands for e5m2 too.

  constexpr bool weight_only() const { return is_float(input); }
  // The columns in a stage. The widest tile takes fewer, so that its ring has enough stages.
  constexpr int k() const { return sums_in_place() ? 64 : 128; }
  constexpr int steps() const { return k() / kStepK; }
  // A stage's part of an unaligned row or column, in whole pieces. The tiles that read those have n == k().
  constexpr int unaligned_pitch() const { return k() + kPieceBytes; }
  // Narrow tiles wait for memory, and wide ones for the tensor cores.
  constexpr bool narrow() const { return m <= 64; }
  // With room for two blocks on a multiprocessor, the next kernel can start before this one ends.
  constexpr int blocks_per_unit() const { return m <= 32 ? 2 : 1; }

  // Whether the tile has no registers for the sums of a slice, and so leaves all of k to the tensor cores.
  // Only their 16-bit instructions are accurate enough for that.
  constexpr bool sums_in_place() const { return m > 128; }
  // Whether the kernel takes the weights a step at a time (step_loop.cuh), or a stage (stage_loop.cuh).
  constexpr bool goes_by_steps() const { return weight_only() && blocks_per_unit() == 1; }

  constexpr int a_bytes() const { return m * k() * bytes_of(input); }
  constexpr int scale_floats() const { return steps() * (weight_only() ? n : n + m); }
  // At least the size of Control, in block.cuh.
  constexpr int control_bytes() const {
    constexpr int kBarrierBytes = 256;
    return round_up(kBarrierBytes + kMathWarps * kChunkRows * kChunkPitch * 4, kSwizzleAlignment);
  }
};

}  // namespace fp8mm::cuda::sm90_registers

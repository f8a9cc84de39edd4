// What is compiled into a Blackwell kernel.
#pragma once

namespace fp8mm::cuda::blackwell {

enum class Scaling {
  kRows,    // The epilogue applies the scales.
  kBlocks,  // The mainloop applies float32 scales of 1x128 and 128x128 blocks to its partial sums.
  kMx,      // The tensor cores apply e8m0 scales of 1x32 blocks.
};

inline constexpr int kScaledSide = 128;  // Each side of a tile whose mainloop applies scales.
inline constexpr int kMxCols = 32;

struct Tile {
  int architecture;  // The first of its family, such as 100, which also serves 103.
  Scaling scaling;
  int m, n, k;
  int blocks;  // 2 if a pair of multiprocessors shares the tile.

  constexpr int block_rows() const { return m / blocks; }
  constexpr bool has_tensor_memory() const { return architecture == 100; }
};

}  // namespace fp8mm::cuda::blackwell

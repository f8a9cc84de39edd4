// For scales that change along k: a tile's product over one slice is made on its own, and is scaled as it
// joins the sums. The scales of a stretch are gathered into float32 tables beforehand.
#pragma once

#include "backends/cpu/slices.hpp"
#include "backends/cpu/thread_memory.hpp"

namespace fp8mm::cpu {

class BlockSums {
 public:
  // Where its buffers are in a thread's memory.
  struct Buffers {
    Buffers() = default;
    Buffers(MemoryLayout& layout, const GemmKernel& kernel, int task_m, int strip, int slices);

    int a_pitch, b_pitch;
    int64_t partial, a_scales, b_scales, b_blocks;
  };

  BlockSums(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, const Buffers& buffers,
            uint8_t* memory);

  void start_stretch(Range rows, Stretch stretch);
  void start_strip(Range cols, Stretch stretch);

  // In place of kernel.multiply(tile). `row` counts from the task's first, and `col` from the strip's.
  void multiply(Tile& tile, int slice, int row, int col) const {
    float* const sums = std::exchange(tile.sums, partial_);
    const int64_t sums_stride = std::exchange(tile.sums_stride, kernel_.tile_m);
    kernel_.multiply(tile);
    rows_.add_scaled({partial_, kernel_.tile_m, tile.rows, kernel_.tile_n, a_scales_ + slice * a_pitch_ + row,
                      b_scales_ + slice * b_pitch_ + col, sums, sums_stride});
    tile.sums_stride = sums_stride;
  }

 private:
  const Gemm& gemm_;
  const GemmKernel& kernel_;
  const RowKernels& rows_;
  const int a_pitch_, b_pitch_;
  float* const partial_;   // All zeros between tiles.
  float* const a_scales_;  // [slice][row]
  float* const b_scales_;  // [slice][col]
  int* const b_blocks_;    // The row of b_scale that each column of that table holds, or -1.
};

}  // namespace fp8mm::cpu

// For scales that change along k: a tile's product over one slice is computed separately, and is scaled as it
// is added to the sums, unless the kernel has multiply_runs. The scales of a stretch (slices.hpp) are
// gathered into float32 tables beforehand.
#pragma once

#include "backends/cpu/rows_of_a.hpp"

namespace fp8mm::cpu {

class BlockSums {
 public:
  // Where its buffers are in a thread's memory.
  struct Buffers {
    Buffers() = default;
    Buffers(MemoryLayout& layout, const GemmKernel& kernel, int task_m, int strip, int packed_k);

    int a_pitch, b_pitch;
    int64_t partial, a_scales, b_scales, b_blocks;
  };

  BlockSums(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, const Buffers& buffers,
            uint8_t* memory);

  void start_stretch(const RowsOfA& a, Stretch stretch);
  void start_strip(Range cols, Stretch stretch);

  // The driver calls this in place of kernel.multiply(tile). `row` counts from the task's first, and `col`
  // from the strip's.
  void multiply(Tile tile, const Slice& slice, int row, int col) const {
    const float* const a_scales = a_scales_ + slice.offset / kStep * a_pitch_ + row;
    const float* const b_scales = b_scales_ + slice.offset / kStep * b_pitch_ + col;
    if (run_) return kernel_.multiply_runs(tile, {run_, a_scales, b_scales, a_pitch_, b_pitch_});
    float* const sums = std::exchange(tile.sums, partial_);
    const int64_t sums_stride = std::exchange(tile.sums_stride, kernel_.tile_m);
    kernel_.multiply(tile);
    rows_.add_scaled(
        {partial_, kernel_.tile_m, tile.rows, kernel_.tile_n, a_scales, b_scales, sums, sums_stride});
  }

 private:
  // Calls visit(row of the tables, k) wherever the kernel will look for scales.
  template <class Visit>
  void for_each_entry(Stretch stretch, Visit visit) const;

  const Gemm& gemm_;
  const GemmKernel& kernel_;
  const RowKernels& rows_;
  const int run_, a_pitch_, b_pitch_;
  float* const partial_;   // All zeros between tiles.
  float* const a_scales_;  // [offset / kStep][row]
  float* const b_scales_;  // [offset / kStep][col]
  int* const b_blocks_;    // The row of b_scale that each column of b_scales_ holds, or -1.
};

}  // namespace fp8mm::cpu

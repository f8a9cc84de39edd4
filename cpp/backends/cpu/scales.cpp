#include "backends/cpu/scales.hpp"

namespace fp8mm::cpu {
namespace {

// This divides in 32 bits, which is much faster on many CPUs.
int block_of(int64_t index, int32_t block) { return static_cast<int>(index) / block; }

}  // namespace

float scale_at(const RowKernels& kernels, const Scale& scale, int64_t row, int64_t col) {
  if (!scale.values.type) return 1;
  return read_float(kernels, row_of(scale.values, block_of(row, scale.block_rows)),
                    block_of(col, scale.block_cols));
}

void read_scales(const RowKernels& kernels, const Scale& scale, Range rows, int64_t col, float* values) {
  if (!scale.values.type) return std::fill(values, values + padded(rows), 1.0f);
  const Vector column = col_of(scale.values, block_of(col, scale.block_cols));
  if (scale.block_rows == 1) return read_floats(kernels, column, rows, values);
  std::fill(values + rows.count, values + padded(rows), 0.0f);
  while (rows.count > 0) {
    const Range run = within_block(rows, scale.block_rows);
    values =
        std::fill_n(values, run.count, read_float(kernels, column, block_of(run.first, scale.block_rows)));
    rows = part_of(rows, run.count, rows.count);
  }
}

}  // namespace fp8mm::cpu

// A warp of the general selective kernel lists those of its columns in which some row of the tile's a is not
// zero.
#pragma once

#include "backends/gpu/bytes.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::gpu::general {

inline constexpr int kSelectiveRows = 4;
// The most columns per lane for which the lists fit in static shared memory.
inline constexpr int kLaneCols = 3;
inline constexpr int kWarpCols = kLaneCols * kWarpThreads;

struct alignas(sizeof(float) * kSelectiveRows) Column {
  float rows[kSelectiveRows];
};

struct Needed {
  Column values[kWarpCols];
  uint8_t offsets[kWarpCols];  // From the warp's first column.
};
static_assert(kWarpCols <= UINT8_MAX);

// A lane's columns of a. Loading and listing are separate steps, so that earlier columns are multiplied while
// these load.
class Candidates {
 public:
  // Zeros stand for what lies past `rows` or `k`.
  __device__ void load(const Matrix& a, int64_t first_row, int rows, uint32_t first_col, uint32_t k) {
#pragma unroll
    for (int i = 0; i < kLaneCols; ++i) {
      const uint32_t col = first_col + offset(i);
#pragma unroll
      for (int row = 0; row < kSelectiveRows; ++row) {
        const int64_t index = (first_row + row) * a.row_stride + col * a.col_stride;
        bits_[i][row] = row >= rows || col >= k ? 0
                        : is_fp8(a.type)        ? static_cast<const uint8_t*>(a.data)[index]
                                                : load_bits(a.data, a.type, index);
      }
    }
  }

  // Fills `needed`, and must be called by the whole warp. `table` decodes an FP8 type. Returns the list's
  // length.
  __device__ int list(fp8mm_type type, const float* table, Needed& needed) const {
    const LaneMask lanes_below = (LaneMask{1} << lane_index()) - 1;
    int count = 0;
#pragma unroll
    for (int i = 0; i < kLaneCols; ++i) {
      Column column;
      bool wanted = false;
#pragma unroll
      for (int row = 0; row < kSelectiveRows; ++row) {
        column.rows[row] = is_fp8(type) ? table[bits_[i][row]] : to_float(bits_[i][row], type);
        wanted |= column.rows[row] != 0.0f;
      }
      const LaneMask wanting = ballot(wanted);
      const int place = count + count_lanes(wanting & lanes_below);
      if (wanted) needed.values[place] = column, needed.offsets[place] = offset(i);
      count += count_lanes(wanting);
    }
    return count;
  }

 private:
  __device__ static int offset(int i) { return i * kWarpThreads + lane_index(); }

  uint32_t bits_[kLaneCols][kSelectiveRows];
};

}  // namespace fp8mm::gpu::general

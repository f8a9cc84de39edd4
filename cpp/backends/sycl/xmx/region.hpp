// The rules of cl_intel_subgroup_2d_block_io, and how rows of an operand are described to it.
//
// A block load reads from a region of memory, and gives zeros beyond its edges. The region must start at a
// cache line, so it starts up to 48 bytes before the rows. Its width must be a multiple of 4 and at most its
// pitch, so it may also end before they do. The kernel reads the columns that are left with plain loads.
#pragma once

#include <algorithm>

#include "core/problem.hpp"

namespace fp8mm::intel::xmx {

inline constexpr int kLineBytes = 64;
inline constexpr int kPitchAlignment = 16;
inline constexpr int kWidthAlignment = 4;
inline constexpr int kSmallestWidth = 64;
// Widths and pitches have 24 bits, and must also hold the bytes before a row.
inline constexpr int64_t kLongestRow = (1 << 24) - 2 * kLineBytes;

struct Region {
  const uint8_t* base;
  int width, height, pitch;  // width and pitch are in bytes, and height is in rows.
  int lead;                  // The bytes from `base` to column 0.

  // How many of the operand's columns block loads can read.
  int columns() const { return width < kSmallestWidth ? 0 : width - lead; }
};

// For rows that `misfit` in support.cpp has passed. A region holds only one tile's rows, so neither m nor n
// meets the limit on its height.
inline Region region_of(const uint8_t* first_row, int64_t row_stride, int rows, int k) {
  const int lead = reinterpret_cast<uintptr_t>(first_row) % kLineBytes;
  // A single row has no stride.
  const int pitch = row_stride ? row_stride : (lead + k + kPitchAlignment - 1) & -kPitchAlignment;
  return {first_row - lead, std::min(lead + k, pitch) & -kWidthAlignment, rows, pitch, lead};
}

}  // namespace fp8mm::intel::xmx

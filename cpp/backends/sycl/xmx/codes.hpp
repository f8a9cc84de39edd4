// One step's codes in a lane's registers, and the two ways to load them.
#pragma once

#include "backends/gpu/addressing.hpp"
#include "backends/sycl/xmx/atoms.hpp"
#include "backends/sycl/xmx/region.hpp"
#include "backends/sycl/xmx/tile.hpp"

namespace fp8mm::intel::xmx {

template <Tile kTile>
struct Codes {
  using Element = std::conditional_t<kTile.a_bytes() == 2, uint16_t, uint8_t>;  // An element of a.
  using Pair = std::conditional_t<kTile.a_bytes() == 2, uint32_t, uint16_t>;

  Pair a[kTile.part_m];                           // Columns 2 * lane and 2 * lane + 1 of each row.
  uint32_t b[kTile.atoms_along_n()][kStepK / 4];  // All the step's columns of one row in each atom.
};

// The rows of a or b that a tile needs, and where among them a sub-group's part begins. Strides are in bytes.
struct Rows {
  const uint8_t* data;
  int64_t row_stride, col_stride;
  int count, first;
};

inline Rows rows_of(const Matrix& matrix, int64_t row, int count, int first) {
  const int64_t bytes = bytes_of(matrix.type), stride = matrix.row_stride * bytes;
  return {static_cast<const uint8_t*>(matrix.data) + row * stride, stride, matrix.col_stride * bytes, count,
          first};
}

template <Tile kTile>
class BlockLoader {
 public:
  BlockLoader(const Rows& a, const Rows& b, int k)
      : a_(region_of(a.data, a.row_stride, a.count, k * kTile.a_bytes())),
        b_(region_of(b.data, b.row_stride, b.count, k)),
        a_first_(a.first),
        b_first_(b.first) {}

  int columns() const { return std::min(a_.columns() / kTile.a_bytes(), b_.columns()); }

  [[gnu::always_inline]] void load(int col, Codes<kTile>& codes) const {
    // A load's coordinates count in its own element size.
    using Load = std::conditional_t<kTile.a_bytes() == 2, LoadWideRows<kTile.part_m>, LoadRows<kTile.part_m>>;
    Load::copy(a_.base, a_.width, a_.height, a_.pitch,
               Coordinate{(a_.lead + col * kTile.a_bytes()) / int{sizeof codes.a[0]}, a_first_}, codes.a);
#pragma unroll
    for (int atom = 0; atom < kTile.atoms_along_n(); ++atom) {
      const Coordinate at{(b_.lead + col) / int{sizeof(uint32_t)}, b_first_ + atom * kAtomCols};
      LoadTransposed::copy(b_.base, b_.width, b_.height, b_.pitch, at, codes.b[atom]);
    }
  }

  // Sub-groups that need the same rows take turns to ask for them.
  void prefetch(int col) const {
#pragma unroll
    for (int line = 0; line < kTile.a_bytes(); ++line)
      prefetch_rows<kTile.part_m, kTile.parts_along_n()>(a_, col * kTile.a_bytes() + line * kLineBytes,
                                                         a_first_, b_first_ / kTile.part_n);
    prefetch_rows<kTile.part_n, kTile.parts_along_m()>(b_, col, b_first_, a_first_ / kTile.part_m);
  }

 private:
  template <int kRows, int kSharers>
  static void prefetch_rows(const Region& region, int col, int first, int turn) {
#pragma unroll
    for (int round = 0; round < kRows; round += kSharers * kPrefetchRows) {
      const int row = round + turn * kPrefetchRows;
      if (row >= kRows) break;
      prefetch_lines(region.base, region.width, region.height, region.pitch, Coordinate{col, first + row});
    }
  }

  Region a_, b_;
  int a_first_, b_first_;
};

// Columns from k on are zeros. Rows past the last repeat it, as their sums are never stored.
template <class Word, class Element = uint8_t>
Word load_word(const Rows& rows, int row, int col, int k) {
  const uint8_t* line = rows.data + std::min(rows.first + row, rows.count - 1) * rows.row_stride;
  Word word = 0;
  for (int i = 0; i < int{sizeof(Word) / sizeof(Element)}; ++i) {
    const Word code = *reinterpret_cast<const Element*>(line + std::min(col + i, k - 1) * rows.col_stride);
    word |= col + i < k ? code << 8 * sizeof(Element) * i : 0;
  }
  return word;
}

// The same codes as BlockLoader's, from any layout, an element at a time.
template <Tile kTile>
void load_plainly(const Rows& a, const Rows& b, int col, int k, int lane, Codes<kTile>& codes) {
  for (int row = 0; row < kTile.part_m; ++row)
    codes.a[row] =
        load_word<typename Codes<kTile>::Pair, typename Codes<kTile>::Element>(a, row, col + 2 * lane, k);
  for (int atom = 0; atom < kTile.atoms_along_n(); ++atom) {
    for (int word = 0; word < kStepK / 4; ++word) {
      codes.b[atom][word] = load_word<uint32_t>(b, atom * kAtomCols + lane, col + 4 * word, k);
    }
  }
}

}  // namespace fp8mm::intel::xmx

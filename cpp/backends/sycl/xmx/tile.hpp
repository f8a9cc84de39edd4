// The sizes of an XMX kernel, and all that follows from them.
#pragma once

namespace fp8mm::intel::xmx {

// One matrix instruction multiplies [kAtomRows, 16] by [16, kAtomCols], with a lane for each column.
inline constexpr int kAtomRows = 8;
inline constexpr int kAtomCols = 16;
// A step of the main loop: two instructions deep, since 16 bits of a lane hold two codes.
inline constexpr int kStepK = 32;
inline constexpr int kUsualRegisters = 128;

enum class Kind : int {
  kDense,  // FP8 operands, with scales that don't vary along k.
  kBlock,  // FP8 operands, with scales that vary along k.
  kFloats  // A 16-bit float a, with any scales of b.
};

// A work-group computes m by n of d, and each of its sub-groups a part of that.
struct Tile {
  Kind kind;
  int m, n;
  int part_m, part_n;
  // A sub-group's registers. With twice the usual number, an Xe core holds half as many sub-groups.
  int registers;

  constexpr int a_bytes() const { return kind == Kind::kFloats ? 2 : 1; }  // The size of an element of a.
  constexpr int parts_along_m() const { return m / part_m; }
  constexpr int parts_along_n() const { return n / part_n; }
  constexpr int sub_groups() const { return parts_along_m() * parts_along_n(); }
  constexpr int atoms_along_m() const { return part_m / kAtomRows; }
  constexpr int atoms_along_n() const { return part_n / kAtomCols; }
};

}  // namespace fp8mm::intel::xmx

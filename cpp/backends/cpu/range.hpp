// Consecutive rows or columns.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fp8mm::cpu {

struct Range {
  int64_t first;
  int count;

  int64_t end() const { return first + count; }
};

// No dimension is longer than an int.
inline Range all_of(int64_t size) { return {0, static_cast<int>(size)}; }

// Up to `size` indices of `whole`, from `offset` on. The count isn't positive if `offset` is past the end.
inline Range part_of(Range whole, int64_t offset, int size) {
  return {whole.first + offset, static_cast<int>(std::min<int64_t>(size, whole.count - offset))};
}

inline Range nth_part(Range whole, int64_t index, int size) { return part_of(whole, index * size, size); }

// The start of the range, up to the next multiple of `block`.
inline Range within_block(Range range, int block) {
  return {range.first, std::min(range.count, block - static_cast<int>(range.first) % block)};
}

}  // namespace fp8mm::cpu

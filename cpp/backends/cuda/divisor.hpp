// Division by a number that the host knows, as a multiplication. A GPU has no instruction for dividing
// integers, and a lone warp takes over a hundred cycles for the sequence that stands in.
#pragma once

#include <bit>
#include <cstdint>

#include "core/matrix.hpp"

namespace fp8mm::cuda {

struct Divisor {
  static constexpr Divisor of(uint32_t value) {
    const int shift = std::bit_width(value - 1);
    return {value, static_cast<uint32_t>(divide_up(int64_t{1} << (31 + shift), value)), shift};
  }

  // `number` must be below 2^31.
  constexpr uint32_t divide(uint32_t number) const {
    return static_cast<uint32_t>(uint64_t{2 * number} * multiplier >> 32) >> shift;
  }

  uint32_t value, multiplier;
  int shift;
};

}  // namespace fp8mm::cuda

// Sizes in whole tiles.
#pragma once

#include <cstdint>

namespace fp8mm::cpu {

constexpr int64_t divide_up(int64_t size, int64_t step) { return (size + step - 1) / step; }
constexpr int64_t round_up(int64_t size, int64_t step) { return divide_up(size, step) * step; }

}  // namespace fp8mm::cpu

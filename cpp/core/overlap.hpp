// Whether arrays share bytes. The answer is exact, so slices of one array may be a call's input and its
// output.
#pragma once

#include "core/operand.hpp"

namespace fp8mm {

// An array in one launch. Its bytes lie within these addresses.
struct Placed {
  const Operand* array;
  uintptr_t begin, end;
};

// These throw if they find an overlap. The arrays must not be empty.
void check_no_self_overlap(const Operand& output);
void check_elements_apart(const Placed& output, const Placed& other);

inline void check_apart(const Placed& output, const Placed& other) {
  if (output.begin < other.end && other.begin < output.end) [[unlikely]] {
    check_elements_apart(output, other);
  }
}

}  // namespace fp8mm

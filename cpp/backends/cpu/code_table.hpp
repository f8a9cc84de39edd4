// The value of every FP8 code, for kernels that decode by look-up.
#pragma once

#include <cstdint>

#include "fp8mm.h"

namespace fp8mm::cpu {

struct alignas(64) CodeTable {
  float values[256];
  // The two bytes of each non-negative code's value in bfloat16, which holds it exactly.
  uint8_t high[128], low[128];
};

// Indexed by type - FP8MM_E4M3.
extern const CodeTable kCodeTables[4];

}  // namespace fp8mm::cpu

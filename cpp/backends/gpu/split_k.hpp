// Which problems may have blocks that split k, and a second kernel that adds the parts.
#pragma once

#include "core/problem.hpp"

namespace fp8mm::gpu {

inline const char* refuse_split(const Gemm& gemm, int parts) {
  if (parts == 1) return nullptr;
  if (gemm.batch_invariant) return "batch_invariant rules out splitting k";
  if (gemm.batch > 1 || gemm.routing.sizes.type || gemm.routing.a_rows.type)
    return "blocks split k only in a single product";
  return gemm.max_sms ? "max_sms rules out splitting k among blocks" : nullptr;
}

}  // namespace fp8mm::gpu

// Which problems the XMX kernels take. All kernels of one Kind take the same problems, which batch_invariant
// relies on.
#pragma once

#include "backends/sycl/xmx/tile.hpp"
#include "core/problem.hpp"

namespace fp8mm::intel::xmx {

// Why the kernels of this kind can't take the problem, or null.
const char* refuse(const Gemm& gemm, Kind kind);

// The longest runs of columns in which neither scale changes, as a whole number of steps.
int scale_cols(const Gemm& gemm);

bool allows_block_loads(const Gemm& gemm);

}  // namespace fp8mm::intel::xmx

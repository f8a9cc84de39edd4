// How long a CK kernel should take.
#pragma once

#include "backends/hip/ck/tile.hpp"
#include "core/backend.hpp"

namespace fp8mm::hip::xdl {

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, int split);

}  // namespace fp8mm::hip::xdl

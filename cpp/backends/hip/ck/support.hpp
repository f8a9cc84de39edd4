// Which problems the CK kernels take. CK's own check is not used: it accepts misaligned pointers, the wrong
// architecture and sizes whose offsets overflow, and queries the device on every call.
#pragma once

#include "backends/hip/ck/tile.hpp"
#include "core/backend.hpp"

namespace fp8mm::hip::xdl {

// The format that the device's matrix instructions read, or 0 where these kernels don't run.
fp8mm_type native_format(const Device& device);

// Whether a kernel with this tile can read an operand of `k` columns where it lies.
bool can_read(const Matrix& operand, int64_t k, const Tile& tile);

// Why a kernel with this tile can't take the problem, or null.
const char* refuse(const Gemm& gemm, const Device& device, const Tile& tile);

}  // namespace fp8mm::hip::xdl

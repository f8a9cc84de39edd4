// Mends the TMA descriptors that some drivers encode wrongly on Blackwell. CUTLASS does so itself from 4.4
// on.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace fp8mm::cuda::blackwell {

// Some drivers set bit 85 for some tensors that span under 128 KiB and aren't dense, which gives sporadic
// illegal accesses. It is right to clear it with any driver.
inline void mend_tensor_map(const CUtensorMap* map, int64_t span_bytes) {
  constexpr int64_t kSafeSpan = 128 * 1024;
  constexpr int kBit = 85;
  if (span_bytes < kSafeSpan) const_cast<CUtensorMap*>(map)->opaque[kBit / 64] &= ~(uint64_t{1} << kBit % 64);
}

}  // namespace fp8mm::cuda::blackwell

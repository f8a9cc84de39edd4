// The two limits that every cost model starts from, so that kernels compare fairly on slow and fast GPUs
// alike.
#pragma once

#include <algorithm>

#include "core/backend.hpp"
#include "core/numerics.hpp"

namespace fp8mm::gpu {

// The time of one float16 multiply-add on one unit's matrix cores. Each plug-in's backend.cpp defines it.
double product_microseconds(const Device& device);

// The time to read dense operands and write d, each once, at the peak rate.
inline double memory_microseconds(const Gemm& gemm, const Device& device) {
  const double weights = gemm.grouped() ? std::min(gemm.batch, gemm.m) : gemm.batch;
  const double rows = gemm.grouped() ? gemm.m : gemm.m * gemm.batch;
  return ((rows * bytes_of(gemm.a.type) + weights * gemm.n) * gemm.k +
          rows * gemm.n * bytes_of(gemm.d.type)) /
         device.bytes_per_us;
}

}  // namespace fp8mm::gpu

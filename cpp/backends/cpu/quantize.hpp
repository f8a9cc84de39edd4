// The drivers for quantising and dequantising.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "core/passes.hpp"

namespace fp8mm::cpu {

void run_quantize(const Quantize& quantize, const RowKernels& kernels, int threads);
void run_dequantize(const Dequantize& dequantize, const RowKernels& kernels, int threads);

}  // namespace fp8mm::cpu

// The drivers of the passes. No CPU kernel needs a Repack.
#pragma once

#include "backends/cpu/micro_kernels.hpp"
#include "core/passes.hpp"

namespace fp8mm::cpu {

void run_pass(const Quantize& quantize, const RowKernels& kernels, int threads);
void run_pass(const Dequantize& dequantize, const RowKernels& kernels, int threads);
void run_pass(const Transform& transform, const RowKernels& kernels, int threads);
void run_pass(const Route& route, const RowKernels& kernels, int threads);
void run_pass(const Combine& combine, const RowKernels& kernels, int threads);

}  // namespace fp8mm::cpu

// Quantising and dequantising on the current device.
#pragma once

#include "backends/cuda/driver.hpp"

namespace fp8mm::cuda {

Status quantize(const Quantize& quantize, const Device& device, void* stream);
Status load_quantizers();

Status dequantize(const Dequantize& dequantize, const Device& device, void* stream);
Status load_dequantizer();

}  // namespace fp8mm::cuda

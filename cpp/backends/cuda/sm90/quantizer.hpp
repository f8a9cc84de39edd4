// Hopper's own quantiser, for the jobs that precede most products. backends/gpu has those for all other jobs.
#pragma once

#include "backends/gpu/runtime.hpp"

namespace fp8mm::cuda::sm90 {

bool suits_quantizer(const Quantize& job, const Device& device);
Status quantize(const Quantize& job, const Device& device, void* stream);
Status load_quantizer(const Device& device);

}  // namespace fp8mm::cuda::sm90

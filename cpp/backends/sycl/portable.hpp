// The kernels that need nothing but sub-groups of 16, and so run on every device.
#pragma once

#include "backends/sycl/kernel.hpp"

namespace fp8mm::intel {

const SyclKernel& general_kernel();
std::span<const SyclKernel* const> decode_kernels();
const SyclKernel& selective_kernel();

void enqueue(const Quantize& job, const Device& device, Queue& queue);
Functions quantize_functions();

void enqueue(const Dequantize& job, const Device& device, Queue& queue);
Functions dequantize_functions();

void enqueue(const Transform& job, const Device& device, Queue& queue);
Functions transform_functions();

void enqueue(const Route& job, const Device& device, Queue& queue);
void enqueue(const Combine& job, const Device& device, Queue& queue);
Functions expert_functions();

}  // namespace fp8mm::intel

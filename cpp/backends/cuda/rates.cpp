#include "backends/gpu/rates.hpp"

#include "backends/cuda/families.hpp"

// The H100's time is fitted, and the others are from data sheets. GeForce cards are the slowest of their
// capabilities, and the most common.
double fp8mm::gpu::product_microseconds(const Device& device) {
  constexpr double kH100 = 3.55e-7, kA100 = 7e-7, kGeForce = 2e-6;
  return cuda::capability(device) == 80 ? kA100 : cuda::emulates_fp8_mma(device) ? kH100 : kGeForce;
}

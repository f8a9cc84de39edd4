// From Hopper on, every kernel here may start before the previous one in its stream has ended.
#pragma once

namespace fp8mm::cuda {

// Must precede any access to memory that earlier work may use.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// This is only a hint: the next kernel's own wait lasts until this one has ended.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace fp8mm::cuda

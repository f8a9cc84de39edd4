// Aligned copies from global to shared memory, which take no registers while they are in flight.
#pragma once

#include <cstdint>

namespace fp8mm::cuda {

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Copies 16 bytes. If the source isn't wanted, it writes zeros and reads nothing.
__device__ inline void start_copy(void* target, const void* source, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(
          shared_address(target)),
      "l"(source), "r"(uint32_t{wanted})
      : "memory");
}

// Copies the first `bytes` of 16, and writes zeros for the rest.
__device__ inline void start_partial_copy(void* target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(bytes)
               : "memory");
}

// Copies 4 bytes, or writes zeros if the source isn't wanted.
__device__ inline void start_word_copy(void* target, const void* source, bool wanted) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, p; }" ::"r"(
                   shared_address(target)),
               "l"(source), "r"(uint32_t{wanted})
               : "memory");
}

__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most this thread's latest `Pending` groups are in flight.
template <int Pending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace fp8mm::cuda

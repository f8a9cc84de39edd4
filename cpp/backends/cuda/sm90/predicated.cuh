// Conditional accesses to global memory, as predicated instructions. From an `if`, the compiler makes a
// branch with the address arithmetic inside, which takes several times as long in a warp that has nothing to
// hide it behind.
#pragma once

#include "backends/cuda/elements.cuh"

namespace fp8mm::cuda::sm90 {

template <class T>
__device__ void store_if(bool condition, T* address, T value) {
  if constexpr (sizeof(T) == 2) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }"
                 :
                 : "r"(int{condition}), "l"(address), "h"(reinterpret_cast<uint16_t&>(value)));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.f32 [%1], %2; }"
                 :
                 : "r"(int{condition}), "l"(address), "f"(value));
  }
}

// Steps through floats of a run-time type. Several loads can be in flight, as to_float() comes later.
class FloatReader {
 public:
  __device__ FloatReader(const void* data, fp8mm_type type, int64_t first, int64_t step)
      : wide_(type == FP8MM_FLOAT32),
        address_(static_cast<const uint8_t*>(data) + (first << (1 + wide_))),
        step_(step << (1 + wide_)) {}

  // The next value's bits, or 0.
  __device__ uint32_t next_if(bool condition) {
    uint32_t bits = 0;
    asm volatile(
        "{ .reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0;"
        "  @p ld.global.u32 %0, [%1]; @q ld.global.u16 %0, [%1]; add.s64 %1, %1, %4; }"
        : "+r"(bits), "+l"(address_)
        : "r"(int{condition && wide_}), "r"(int{condition && !wide_}), "l"(step_)
        : "memory");
    return bits;
  }

 private:
  const bool wide_;
  const uint8_t* address_;
  const int64_t step_;
};

}  // namespace fp8mm::cuda::sm90

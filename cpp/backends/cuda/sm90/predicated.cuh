// Conditional accesses to global memory, as predicated instructions. From an `if`, the compiler makes a
// branch with the address arithmetic inside, which takes several times as long in a warp that has nothing to
// hide it behind.
#pragma once

#include "backends/gpu/elements.cuh"

namespace fp8mm::cuda::sm90 {

#define FP8MM_IF(instruction) "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p " instruction "; }"

template <class T>
__device__ void store_if(bool condition, T* address, T value) {
  if constexpr (sizeof(T) == 1) {
    asm volatile(FP8MM_IF("st.global.b8 [%0], %2")::"l"(address), "r"(int{condition}),
                 "r"(uint32_t{reinterpret_cast<uint8_t&>(value)}));
  } else if constexpr (sizeof(T) == 2) {
    asm volatile(FP8MM_IF("st.global.b16 [%0], %2")::"l"(address), "r"(int{condition}),
                 "h"(reinterpret_cast<uint16_t&>(value)));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile(FP8MM_IF("st.global.f32 [%0], %2")::"l"(address), "r"(int{condition}), "f"(value));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile(FP8MM_IF("st.global.v2.b32 [%0], {%2, %3}")::"l"(address), "r"(int{condition}), "r"(value.x),
                 "r"(value.y));
  } else {
    asm volatile(FP8MM_IF("st.global.v4.b32 [%0], {%2, %3, %4, %5}")::"l"(address), "r"(int{condition}),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w));
  }
}

template <int Bytes>
__device__ uint32_t load_if(bool condition, const void* data, int64_t index) {
  const void* address = static_cast<const uint8_t*>(data) + index * Bytes;
  uint32_t bits = 0;
  if constexpr (Bytes == 1) {
    asm volatile(FP8MM_IF("ld.global.u8 %0, [%2]")
                 : "+r"(bits)
                 : "r"(int{condition}), "l"(address)
                 : "memory");
  } else if constexpr (Bytes == 2) {
    asm volatile(FP8MM_IF("ld.global.u16 %0, [%2]")
                 : "+r"(bits)
                 : "r"(int{condition}), "l"(address)
                 : "memory");
  } else {
    asm volatile(FP8MM_IF("ld.global.u32 %0, [%2]")
                 : "+r"(bits)
                 : "r"(int{condition}), "l"(address)
                 : "memory");
  }
  return bits;
}

__device__ inline uint4 load_if(bool condition, const uint4* address, uint4 otherwise) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%5]; }"
               : "+r"(otherwise.x), "+r"(otherwise.y), "+r"(otherwise.z), "+r"(otherwise.w)
               : "r"(int{condition}), "l"(address)
               : "memory");
  return otherwise;
}

#undef FP8MM_IF

// An element of an array, which may lie outside it.
struct Wanted {
  int64_t index;
  bool inside;
};

// The bits of the elements wanted(0), wanted(1) and so on, or 0 for those outside. All the loads are in
// flight at once, as to_float() comes later. The type is decided once for all: two loads into one register
// wait for each other, even if one is predicated off.
template <int Count, class Which>
__device__ void load_all(uint32_t (&bits)[Count], const void* data, fp8mm_type type, Which&& wanted) {
  const auto load = [&]<int Bytes>(std::integral_constant<int, Bytes>) {
#pragma unroll
    for (int i = 0; i < Count; ++i) bits[i] = load_if<Bytes>(wanted(i).inside, data, wanted(i).index);
  };
  if (type == FP8MM_FLOAT32) return load(std::integral_constant<int, 4>());
  type == FP8MM_E8M0 ? load(std::integral_constant<int, 1>()) : load(std::integral_constant<int, 2>());
}

}  // namespace fp8mm::cuda::sm90

// CuTe's FP8 wgmma instructions, picked by width and format, on plain arrays of registers.
// The instruction's 64-row operand is b, and its operand of variable width is a.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cute/arch/util.hpp>
#include <utility>

#include "backends/cuda/sm90/tile.hpp"

namespace fp8mm::cuda::sm90 {

template <int Width, fp8mm_type AFormat>
struct Atom;

#define FP8MM_ATOM(WIDTH, FORMAT) \
  template <>                     \
  struct Atom<WIDTH, FP8MM_##FORMAT> : cute::SM90::GMMA::MMA_64x##WIDTH##x32_F32E4M3##FORMAT##_SS_TN<> {};
#define FP8MM_WIDTH(WIDTH) FP8MM_ATOM(WIDTH, E4M3) FP8MM_ATOM(WIDTH, E5M2)
FP8MM_WIDTH(16)
FP8MM_WIDTH(32)
FP8MM_WIDTH(64)
FP8MM_WIDTH(96)
FP8MM_WIDTH(128)
FP8MM_WIDTH(192)
FP8MM_WIDTH(256)
#if defined(CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED)
FP8MM_WIDTH(160)
FP8MM_WIDTH(224)
#endif
#undef FP8MM_WIDTH
#undef FP8MM_ATOM

inline constexpr int kDescriptorUnit = 16;  // Bytes.

// Describes swizzled rows of kSliceK bytes in shared memory.
__device__ inline uint64_t describe(const void* rows) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.start_address_ = cute::cast_smem_ptr_to_uint(rows) / kDescriptorUnit;
  descriptor.bitfield.leading_byte_offset_ = 1;
  descriptor.bitfield.stride_byte_offset_ = kSwizzleAlignment / kDescriptorUnit;
  descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::SM90::GMMA::LayoutType::B128);
  return descriptor;
}

__device__ inline uint64_t advanced(cute::GmmaDescriptor descriptor, uint32_t units) {
  descriptor.reg32_[0] += units;
  return descriptor;
}

// sums = b * a, or sums += b * a, over kMmaK products.
template <fp8mm_type AFormat, int Count>
__device__ void wgmma(float (&sums)[Count], uint64_t b, uint64_t a, bool accumulate) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    Atom<2 * Count, AFormat>::fma(b, a, sums[I]..., static_cast<cute::SM90::GMMA::ScaleOut>(accumulate));
  }(std::make_integer_sequence<int, Count>());
}

// Keeps the compiler from moving uses of `sums` across the asynchronous instructions that write them.
template <class Sum, int Count>
__device__ void pin(Sum (&sums)[Count]) {
#pragma unroll
  for (Sum& sum : sums) {
    if constexpr (std::is_array_v<Sum>) {
      pin(sum);
    } else {
      cute::warpgroup_fence_operand(sum);
    }
  }
}

}  // namespace fp8mm::cuda::sm90

// CuTe's wgmma instructions, on plain arrays of registers. The instruction's 64-row operand is b, and its
// operand of variable width is a.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cute/arch/util.hpp>
#include <tuple>
#include <utility>

#include "backends/cuda/sm90/tile.hpp"

namespace fp8mm::cuda::sm90 {

inline constexpr int kDescriptorUnit = 16;  // A descriptor counts addresses in units of this many bytes.

// Describes swizzled rows of 128 or 64 bytes in shared memory.
__device__ inline uint64_t describe(const void* rows, int row_bytes) {
  using Layout = cute::SM90::GMMA::LayoutType;
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.start_address_ = cute::cast_smem_ptr_to_uint(rows) / kDescriptorUnit;
  descriptor.bitfield.leading_byte_offset_ = 1;
  descriptor.bitfield.stride_byte_offset_ = kSwizzleRows * row_bytes / kDescriptorUnit;
  descriptor.bitfield.layout_type_ =
      static_cast<uint8_t>(row_bytes == kSwizzleBytes ? Layout::B128 : Layout::B64);
  return descriptor;
}

__device__ inline uint64_t advanced(cute::GmmaDescriptor descriptor, uint32_t units) {
  descriptor.reg32_[0] += units;
  return descriptor;
}

// sums = b * a, or sums += b * a, over kMmaK products. `Formats` is Params::formats.
template <class C, int Formats, int Count>
__device__ void wgmma(float (&sums)[Count], uint64_t b, uint64_t a, uint32_t meta, bool accumulate) {
  using Atom = std::tuple_element_t<Formats, typename C::Atoms>;
  const auto keep = static_cast<cute::SM90::GMMA::ScaleOut>(accumulate);
  [&]<int... I>(std::integer_sequence<int, I...>) {
    if constexpr (C::kSparse) {
      Atom::fma(b, a, sums[I]..., meta, keep);
    } else {
      Atom::fma(b, a, sums[I]..., keep);
    }
  }(std::make_integer_sequence<int, Count>());
}

// Keeps the compiler from moving uses of `sums` across the asynchronous instructions that write them.
// A loop over a range might be unrolled too late to keep the array in registers.
template <class Sum, int Count>
__device__ __forceinline__ void pin(Sum (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if constexpr (std::is_array_v<Sum>) {
      pin(sums[i]);
    } else {
      cute::warpgroup_fence_operand(sums[i]);
    }
  }
}

}  // namespace fp8mm::cuda::sm90

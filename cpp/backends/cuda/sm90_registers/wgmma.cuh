// CuTe's wgmma instructions, with the weights in registers and a in a stage.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <tuple>

#include "backends/cuda/sm90_registers/weights.cuh"

namespace fp8mm::cuda::sm90_registers {

// Keeps the compiler from moving uses of `registers` across the asynchronous instructions.
template <class T, int Count>
__device__ void pin(T (&registers)[Count]) {
#pragma unroll
  for (T& each : registers) {
    if constexpr (std::is_array_v<T>) {
      pin(each);
    } else {
      cute::warpgroup_fence_operand(each);
    }
  }
}

inline constexpr int kDescriptorUnit = 16;  // A descriptor counts addresses in units of this many bytes.

__device__ inline cute::GmmaDescriptor describe(const uint8_t* swizzled_rows) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.start_address_ = cute::cast_smem_ptr_to_uint(swizzled_rows) / kDescriptorUnit;
  descriptor.bitfield.leading_byte_offset_ = 1;
  descriptor.bitfield.stride_byte_offset_ = kSwizzleAlignment / kDescriptorUnit;
  descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::SM90::GMMA::LayoutType::B128);
  return descriptor;
}

template <class C, int Steps, int Atom>
__device__ __forceinline__ void start_with(typename C::Sums& sums, const Weights<C>* weights,
                                           cute::GmmaDescriptor input, int step, bool keep) {
  constexpr int kPerStep = bytes_of(C::kInput);
  // 2:4 metadata that puts a thread's pair in the first half of every four columns, or in the second.
  constexpr uint32_t kHalves[] = {0x44444444, 0xEEEEEEEE};
  cute::warpgroup_arrive();
#pragma unroll
  for (int i = 0; i < Steps * kPerStep; ++i) {
    const uint32_t* four = weights[i / kPerStep] + i % kPerStep * 4;
    const int byte = (step * kPerStep + (C::kSparse ? i & ~1 : i)) * kStepK;
    cute::GmmaDescriptor part = input;
    part.reg32_[0] += (byte / kSwizzleBytes * C::kM * kSwizzleBytes + byte % kSwizzleBytes) / kDescriptorUnit;
    const auto adds = static_cast<cute::SM90::GMMA::ScaleOut>(keep || i > 0);
    [&]<int... I>(std::integer_sequence<int, I...>) {
      using Instruction = std::tuple_element_t<Atom, typename C::Atoms>;
      if constexpr (C::kSparse) {
        Instruction::fma(four[0], four[1], four[2], four[3], part, sums[I]...,
                         i % 2 ? kHalves[1] : kHalves[0], adds);
      } else {
        Instruction::fma(four[0], four[1], four[2], four[3], part, sums[I]..., adds);
      }
    }(std::make_integer_sequence<int, C::kM / 2>());
  }
  cute::warpgroup_commit_batch();
}

// Starts sums = b * a, or with `keep` sums += b * a, over some steps from `step` on. Nothing may write
// `weights` until a wait has seen these wgmmas end.
template <class C, int Steps>
__device__ __forceinline__ void start_wgmmas(typename C::Sums& sums, const Weights<C>* weights,
                                             cute::GmmaDescriptor input, int step, bool keep, int formats) {
  if constexpr (!C::kWeightOnly) {
    if (__builtin_expect(formats != 0, false)) {
      return formats == 1   ? start_with<C, Steps, 1>(sums, weights, input, step, keep)
             : formats == 2 ? start_with<C, Steps, 2>(sums, weights, input, step, keep)
                            : start_with<C, Steps, 3>(sums, weights, input, step, keep);
    }
  }
  start_with<C, Steps, 0>(sums, weights, input, step, keep);
}

}  // namespace fp8mm::cuda::sm90_registers

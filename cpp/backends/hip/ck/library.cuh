// The parts of Composable Kernel that these kernels use.
#pragma once

// With this, an unwanted load gets an offset outside the buffer, instead of being made and thrown away.
#define CK_EXPERIMENTAL_USE_BUFFER_LOAD_OOB_CHECK_OFFSET_TRICK 1

// clang-format off: CK's headers rely on this order.
#include <iostream>
#include <ck/utility/common_header.hpp>
#include <ck/tensor_description/multi_index_transform_helper.hpp>
#include <ck/tensor_description/tensor_descriptor_helper.hpp>
#include <ck/tensor_operation/gpu/block/blockwise_gemm_pipeline_xdlops_selector.hpp>
// clang-format on

namespace fp8mm::hip::xdl {

// Only the matrix instruction reads the bytes, so the encoding is the hardware's whatever CK calls it.
using Code = ck::f8_t;

template <int... kValues>
using Dims = ck::Sequence<kValues...>;
template <int... kValues>
inline constexpr auto kSizes = ck::make_tuple(ck::Number<kValues>{}...);

}  // namespace fp8mm::hip::xdl

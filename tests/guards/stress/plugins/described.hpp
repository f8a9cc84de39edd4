// Draws valid calls of the sizes and layouts that GPUs meet, up to the limits of the C ABI. Their arrays are
// only described: the addresses belong to no memory, so host code that read an array would crash.
#pragma once

#include <variant>

#include "../check.hpp"

using Described = std::variant<fp8mm_gemm_args, fp8mm_linear_args, fp8mm_feed_forward_args,
                               fp8mm_quantize_args, fp8mm_sparsify_args, fp8mm_dequantize_args>;

// Calls with one seed differ only in their device and their addresses, which `moved` changes.
Described describe_call(uint64_t seed, fp8mm_device device, bool moved);

// Far from every array.
inline void* const kScratch = reinterpret_cast<void*>(uintptr_t{1} << 60);

// The three C functions of each kind of product, for programs that treat the kinds alike.
#pragma once

#include <fp8mm.h>

template <class Args>
struct Functions {
  fp8mm_status (*launch)(const Args*);
  fp8mm_status (*scratch_bytes)(const Args*, size_t*);
  fp8mm_status (*explain)(const Args*, const char**);
};

inline constexpr Functions<fp8mm_gemm_args> kGemm{fp8mm_gemm, fp8mm_gemm_scratch_bytes, fp8mm_gemm_explain};
inline constexpr Functions<fp8mm_linear_args> kLinear{fp8mm_linear, fp8mm_linear_scratch_bytes,
                                                      fp8mm_linear_explain};
inline constexpr Functions<fp8mm_feed_forward_args> kFeedForward{
    fp8mm_feed_forward, fp8mm_feed_forward_scratch_bytes, fp8mm_feed_forward_explain};
inline constexpr Functions<fp8mm_feed_forward_args> kMoe{fp8mm_moe, fp8mm_moe_scratch_bytes,
                                                         fp8mm_moe_explain};

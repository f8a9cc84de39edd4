// Turns a caller's arguments into problems whose pointers are symbols. All checks happen here, for every
// language.
#pragma once

#include <optional>

#include "core/operand.hpp"
#include "core/passes.hpp"

namespace fp8mm {

// The functions of fp8mm.h that share their struct with another.
enum class Function { kOnlyOne, kGemm, kLinear, kFeedForward, kMoe };

// fp8mm_gemm is fp8mm_linear with fewer fields and other names.
fp8mm_linear_args as_linear(const fp8mm_gemm_args& args);

struct Linear {
  Gemm gemm;
  bool zero_masked_rows;
};

// The two products of a feed-forward block. The planner chooses the form of the hidden values, so it sets
// up.d and down.a, and decides which product applies `activation`.
struct FeedForward {
  Gemm up, down;
  fp8mm_activation activation;
  bool sparse_hidden;
  // Only a mixture of experts has these. The planner adds their arrays that lie in scratch, the routing of
  // both products, and down.d.
  std::optional<Route> route = {};
  Combine combine = {};
};

// With `in_place`, out may be the same array as x, and gets x's symbol.
Linear validate(const fp8mm_linear_args& args, Function function, bool in_place, Operands& operands);
FeedForward validate(const fp8mm_feed_forward_args& args, Function function, Operands& operands);

// The pass is absent if it would write nothing.
std::optional<Pass> validate(const fp8mm_quantize_args& args, Operands& operands);
std::optional<Pass> validate(const fp8mm_sparsify_args& args, Operands& operands);
std::optional<Pass> validate(const fp8mm_dequantize_args& args, Operands& operands);

// The checks that quantisers and layers share.

// Returns 2 for a gated activation, and otherwise 1.
int check_activation(const char* name, fp8mm_activation activation);
// x has `cols` columns. `activation` is the one applied to x, which a norm excludes.
Norm check_norm(const fp8mm_norm& norm, fp8mm_activation activation, int64_t cols, Operands& operands);
float check_amax_limit(const char* name, double limit);

}  // namespace fp8mm

// The checks that every function with a product makes.
#pragma once

#include "core/validate.hpp"

namespace fp8mm {

// What the caller calls the parts of an fp8mm_weight.
struct WeightNames {
  const char *values, *scale, *bias, *meta, *input_scale, *input_amax_limit, *input_flags;
};

#define FP8MM_WEIGHT_NAMES(weight, bias) \
  {weight,                               \
   weight ".scale",                      \
   bias,                                 \
   weight ".meta",                       \
   weight ".input_scale",                \
   weight ".input_amax_limit",           \
   weight ".input_flags"}

// A problem with only its options set. `other_flags` are those that the function takes besides the three that
// all do.
Gemm check_options(fp8mm_device device, uint32_t flags, uint32_t other_flags, int32_t max_sms);

// Sets b with its scale and metadata, and the bias. The sizes in `gemm` must be set already.
void check_weight(const fp8mm_weight& weight, const WeightNames& names, Gemm& gemm, Operands& operands);

// Sets how a float a is quantised for this weight. check_weight() must have run.
void check_quantising(const fp8mm_weight& weight, const WeightNames& names, Gemm& gemm, Operands& operands);

}  // namespace fp8mm

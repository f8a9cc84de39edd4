#include "core/validate_product.hpp"

#include "core/errors.hpp"

namespace fp8mm {

Gemm check_options(fp8mm_device device, uint32_t flags, uint32_t other_flags, int32_t max_sms) {
  check_flags("flags", flags,
              FP8MM_FAST_ACCUM | FP8MM_BATCH_INVARIANT | FP8MM_CONSTANT_WEIGHTS | other_flags);
  if (max_sms < 0) fail_invalid("max_sms is ", max_sms, ", but must be positive, or 0 for all");
  return {.fast_accum = (flags & FP8MM_FAST_ACCUM) != 0,
          .batch_invariant = (flags & FP8MM_BATCH_INVARIANT) != 0,
          .constant_weights = (flags & FP8MM_CONSTANT_WEIGHTS) != 0,
          .selective = (flags & FP8MM_SELECTIVE) != 0,
          .max_sms = device.backend == FP8MM_CPU ? 0 : max_sms};
}

void check_weight(const fp8mm_weight& weight, const WeightNames& names, Gemm& gemm, Operands& operands) {
  check_reserved(names.values, weight.reserved);
  check_flags(names.input_flags, weight.input_flags, FP8MM_POWER_OF_TWO | FP8MM_WEIGHT_ONLY);
  const Shape shape{gemm.n, gemm.k, gemm.batch};
  const Compressed b = operands.codes(names.values, weight.values, names.meta, weight.meta, shape);
  gemm.b = b.values;
  gemm.b_meta = b.meta;
  gemm.b_scale = operands.scale(names.scale, weight.scale, shape);
  if (b.meta.type) check_by_row(names.scale, gemm.b_scale, weight.scale, "a call with a 2:4 sparse operand");
  gemm.epilogue.bias = operands.optional(names.bias, weight.bias, kFloatTypes, {1, gemm.n, gemm.batch});
}

void check_quantising(const fp8mm_weight& weight, const WeightNames& names, Gemm& gemm, Operands& operands) {
  if (weight.input_flags & FP8MM_WEIGHT_ONLY) return;
  Prologue& prologue = gemm.prologue;
  prologue.format = format_of(gemm.b.type).fnuz ? FP8MM_E4M3FNUZ : FP8MM_E4M3;
  prologue.power_of_two = weight.input_flags & FP8MM_POWER_OF_TWO;
  prologue.amax_limit = check_amax_limit(names.input_amax_limit, weight.input_amax_limit);
  if (!is_given(weight.input_scale)) {
    gemm.a_scale.block_cols = gemm.b_scale.block_cols;
    return;
  }
  if (prologue.power_of_two || weight.input_amax_limit != 0) {
    fail_invalid(prologue.power_of_two ? names.input_flags : names.input_amax_limit, " is set, but ",
                 names.input_scale, " is used as it is; drop one of the two");
  }
  gemm.a_scale.values = operands.matrix(names.input_scale, weight.input_scale, kScaleTypes, {1, 1});
}

}  // namespace fp8mm

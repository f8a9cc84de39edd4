#include "core/validate.hpp"

#include <limits>

#include "core/errors.hpp"
#include "core/overlap.hpp"

namespace fp8mm {
namespace {

// An unknown flag may come from a newer header, so it is unsupported rather than invalid.
void check_flags(uint32_t flags, uint32_t known) {
  if (flags & ~known) {
    fail_unsupported("flags is ", flags, ", but fp8mm ", FP8MM_VERSION, " doesn't know ", flags & ~known,
                     " of that; clear those bits, or upgrade the library");
  }
}

float checked_amax_limit(double limit) {
  if (!(limit >= 0)) fail_invalid("amax_limit is ", limit, ", but must be positive, or 0 for no bound");
  return limit == 0 ? std::numeric_limits<float>::infinity() : static_cast<float>(limit);
}

}  // namespace

Gemm validate(const fp8mm_gemm_args& args, Purpose purpose) {
  const int64_t m = args.m, n = args.n, k = args.k;
  check_dimension("m", m);
  check_dimension("n", n);
  check_dimension("k", k);
  check_flags(args.flags, FP8MM_FAST_ACCUM | FP8MM_BATCH_INVARIANT | FP8MM_CONSTANT_WEIGHTS);
  if (args.max_sms < 0) fail_invalid("max_sms is ", args.max_sms, ", but must be positive, or 0 for all");

  const Operand a = check_matrix("a", args.a, Elements::kFp8, m, k, purpose);
  const Operand b = check_matrix("b", args.b, Elements::kFp8, n, k, purpose);
  const ScaleOperand a_scale = check_scale("a_scale", args.a_scale, Elements::kFloat, m, k, purpose);
  const ScaleOperand b_scale = check_scale("b_scale", args.b_scale, Elements::kFloat, n, k, purpose);
  const Operand bias = args.bias.data ? check_matrix("bias", args.bias, Elements::kFloat, 1, n, purpose)
                                      : Operand{"bias", {}, 0, 0, 0, 0};
  const Operand d = check_matrix("d", args.d, Elements::kFloat, m, n, purpose);
  check_output(d, {&a, &b, &a_scale.values, &b_scale.values, &bias});
  if (purpose == Purpose::kLaunch && args.scratch_bytes > 0) {
    check_output(check_scratch(args.scratch, args.scratch_bytes),
                 {&a, &b, &a_scale.values, &b_scale.values, &bias, &d});
  }

  return {.m = m,
          .n = n,
          .k = k,
          .batch = 1,
          .a = a.matrix,
          .b = b.matrix,
          .d = d.matrix,
          .a_scale = a_scale.scale(),
          .b_scale = b_scale.scale(),
          .bias = bias.matrix,
          .group_sizes = {},
          .a_meta = {},
          .b_meta = {},
          .fast_accum = (args.flags & FP8MM_FAST_ACCUM) != 0,
          .batch_invariant = (args.flags & FP8MM_BATCH_INVARIANT) != 0,
          .constant_weights = (args.flags & FP8MM_CONSTANT_WEIGHTS) != 0,
          .selective = false,
          .max_sms = args.device.backend == FP8MM_CPU ? 0 : args.max_sms,
          .scratch = nullptr};
}

Quantize validate(const fp8mm_quantize_args& args) {
  const int64_t rows = args.rows, cols = args.cols;
  check_dimension("rows", rows);
  check_dimension("cols", cols);
  check_flags(args.flags, FP8MM_FIXED_SCALE | FP8MM_POWER_OF_TWO);
  if (args.activation < FP8MM_NO_ACTIVATION || args.activation > FP8MM_SWIGLU) {
    fail_invalid("activation is ", args.activation,
                 ", but must be 0, FP8MM_RELU, FP8MM_RELU2 or FP8MM_SWIGLU");
  }
  const int64_t x_cols = args.activation == FP8MM_SWIGLU ? 2 * cols : cols;
  check_dimension("2 * cols, the width of x with swiglu,", x_cols);
  const float amax_limit = checked_amax_limit(args.amax_limit);
  const bool fixed = args.flags & FP8MM_FIXED_SCALE, power_of_two = args.flags & FP8MM_POWER_OF_TWO;
  if (fixed && power_of_two) {
    fail_invalid("power_of_two is set, but a fixed scale is used as it is; drop one of the two");
  }
  if (fixed && args.amax_limit != 0) {
    fail_invalid("amax_limit is ", args.amax_limit,
                 ", but a fixed scale is used as it is; drop one of the two");
  }

  const Operand x = check_matrix("x", args.x, Elements::kFloat, rows, x_cols, Purpose::kLaunch);
  const Operand q = check_matrix("q", args.q, Elements::kFp8, rows, cols, Purpose::kLaunch);
  const ScaleOperand scale = check_scale("scale", args.scale, fixed ? Elements::kFloat : Elements::kFloat32,
                                         rows, cols, Purpose::kLaunch, /*is_output=*/!fixed);
  check_output(q, {&x, &scale.values});
  if (!fixed) check_output(scale.values, {&x});

  return {.rows = rows,
          .cols = cols,
          .x = x.matrix,
          .q = q.matrix,
          .scale = scale.scale(!fixed),
          .fixed_scale = fixed,
          .power_of_two = power_of_two,
          .activation = args.activation,
          .amax_limit = amax_limit,
          .meta = {}};
}

Dequantize validate(const fp8mm_dequantize_args& args) {
  const int64_t rows = args.rows, cols = args.cols;
  check_dimension("rows", rows);
  check_dimension("cols", cols);
  const Operand q = check_matrix("q", args.q, Elements::kFp8, rows, cols, Purpose::kLaunch);
  const ScaleOperand scale = check_scale("scale", args.scale, Elements::kFloat, rows, cols, Purpose::kLaunch);
  const Operand x = check_matrix("x", args.x, Elements::kFloat, rows, cols, Purpose::kLaunch);
  check_output(x, {&q, &scale.values});
  return {.rows = rows, .cols = cols, .q = q.matrix, .x = x.matrix, .scale = scale.scale(), .meta = {}};
}

}  // namespace fp8mm

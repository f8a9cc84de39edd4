#include "core/errors.hpp"
#include "core/validate.hpp"

namespace fp8mm {
namespace {

// The part of a job that quantising and sparsifying share.
template <class Args>
Quantize check_input(const Args& args, Operands& operands, bool has_gradient = false) {
  check_dimension("rows", args.rows);
  check_dimension("cols", args.cols);
  const int parts = check_activation("activation", args.activation);
  const int64_t x_cols = has_gradient ? args.cols : args.cols * parts;
  check_dimension("2 * cols, the width of x under a gate,", x_cols);
  return {.rows = args.rows,
          .cols = args.cols,
          .x = operands.matrix("x", args.x, kFloatTypes, {args.rows, x_cols}),
          .activation = args.activation,
          .norm = check_norm(args.norm, args.activation, x_cols, operands)};
}

std::optional<Pass> unless_idle(const Quantize& job) {
  const bool writes_values = job.rows > 0 && job.cols > 0;
  const bool writes_scales = !job.fixed_scale && (job.rows > 0 || job.scale.block_rows == FP8MM_WHOLE) &&
                             (job.cols > 0 || job.scale.block_cols == FP8MM_WHOLE);
  return writes_values || writes_scales ? std::optional<Pass>(job) : std::nullopt;
}

bool has_training_blocks(const fp8mm_scale& scale) {
  if (scale.block_cols == FP8MM_WHOLE) return scale.block_rows == 1;
  return scale.block_cols == kTrainingBlock && (scale.block_rows == 1 || scale.block_rows == kTrainingBlock);
}

// Adds the second output, and the gradient, to a job that has its first.
std::optional<Pass> with_transposed(Quantize job, const fp8mm_quantize_args& args, Operands& operands) {
  if (job.fixed_scale || job.norm.present || (job.activation && job.activation != FP8MM_SWIGLU)) {
    fail_invalid("transposed is given together with ",
                 job.fixed_scale    ? "a fixed scale"
                 : job.norm.present ? "a norm"
                                    : kActivationNames[job.activation],
                 ", but takes no option other than swiglu; quantise the transpose in a call of its own");
  }
  const fp8mm_scale &first = args.scale, &second = args.transposed_scale;
  if (!has_training_blocks(first) || second.block_rows != first.block_rows ||
      second.block_cols != first.block_cols) {
    fail_invalid("scale has blocks of (", first.block_rows, ", ", first.block_cols,
                 ") and transposed_scale of (", second.block_rows, ", ", second.block_cols,
                 "); give both rows, (1, 128) or (128, 128)");
  }
  const Shape shape{job.cols, job.rows};
  job.transposed =
      operands.matrix("transposed", args.transposed, TypeSet{1} << job.q.type, shape, Access::kWrite);
  job.transposed_scale = operands.scale("transposed_scale", second, shape, Access::kWrite);
  job.gradient = operands.optional("gradient", args.gradient, kFloatTypes, {job.rows, job.cols / 2});
  if (!shape.empty()) return job;
  // The matrix is empty, so at most one of the two outputs has scales to write.
  job.activation = FP8MM_NO_ACTIVATION, job.gradient = {};
  return unless_idle(job.rows ? job.first_output() : job.second_output());
}

}  // namespace

int check_activation(const char* name, fp8mm_activation activation) {
  if (activation < 0 || activation >= std::ssize(kActivationNames)) {
    fail_invalid(name, " is ", activation, ", but must be one of the fp8mm_activation values, from 0 to ",
                 std::ssize(kActivationNames) - 1);
  }
  return is_gated(activation) ? 2 : 1;
}

Norm check_norm(const fp8mm_norm& norm, fp8mm_activation activation, int64_t cols, Operands& operands) {
  if (norm.kind == FP8MM_NO_NORM && !is_given(norm.weight) && norm.eps == 0) return {};
  if (norm.kind != FP8MM_RMS_NORM) {
    fail_invalid("norm.kind is ", norm.kind, "; set it to FP8MM_RMS_NORM, or leave all of norm zero");
  }
  if (activation) {
    fail_invalid(
        "norm is given, but activation is '", kActivationNames[activation],
        "', and x takes only one of the two; for an activation of the result, use output_activation");
  }
  if (!(norm.eps >= 0) || !is_finite(norm.eps)) {
    fail_invalid("norm.eps is ", norm.eps, ", but must be finite and not negative");
  }
  return {true, norm.eps, operands.optional("norm.weight", norm.weight, kFloatTypes, {1, cols})};
}

float check_amax_limit(const char* name, double limit) {
  if (!(limit >= 0)) fail_invalid(name, " is ", limit, ", but must be positive, or 0 for no bound");
  return limit == 0 ? INFINITY : static_cast<float>(limit);
}

std::optional<Pass> validate(const fp8mm_quantize_args& args, Operands& operands) {
  const bool has_transposed = is_given(args.transposed) || is_given(args.transposed_scale.values);
  const bool has_gradient = is_given(args.gradient);
  if (has_gradient && (!has_transposed || args.activation != FP8MM_SWIGLU || args.cols % 2)) {
    fail_invalid("gradient is given with activation ", args.activation, " and cols ", args.cols,
                 ", but needs FP8MM_SWIGLU, an even cols, and transposed; set those, or leave it zero");
  }
  Quantize job = check_input(args, operands, has_gradient);
  check_flags("flags", args.flags, FP8MM_FIXED_SCALE | FP8MM_POWER_OF_TWO);
  job.amax_limit = check_amax_limit("amax_limit", args.amax_limit);
  job.fixed_scale = args.flags & FP8MM_FIXED_SCALE;
  job.power_of_two = args.flags & FP8MM_POWER_OF_TWO;
  if (job.fixed_scale && job.power_of_two) {
    fail_invalid("power_of_two is set, but a fixed scale is used as it is; drop one of the two");
  }
  if (job.fixed_scale && args.amax_limit != 0) {
    fail_invalid("amax_limit is ", args.amax_limit,
                 ", but a fixed scale is used as it is; drop one of the two");
  }
  const Shape shape{job.rows, job.cols};
  job.q = operands.matrix("q", args.q, kFp8Types, shape, Access::kWrite);
  job.scale = operands.scale("scale", args.scale, shape, job.fixed_scale ? Access::kRead : Access::kWrite);
  return has_transposed ? with_transposed(job, args, operands) : unless_idle(job);
}

// To a back end, sparsifying is quantising with metadata.
std::optional<Pass> validate(const fp8mm_sparsify_args& args, Operands& operands) {
  Quantize job = check_input(args, operands);
  check_reserved("args", args.reserved);
  const Shape shape{job.rows, job.cols};
  const Compressed q = operands.sparse("values", args.values, "meta", args.meta, shape, Access::kWrite);
  job.q = q.values;
  job.meta = q.meta;
  job.scale = operands.scale("scale", args.scale, shape, Access::kWrite);
  if (!job.scale.by_row()) {
    fail_invalid("scale has blocks of (", args.scale.block_rows, ", ", args.scale.block_cols,
                 "), but sparsifying writes one for each row; make it with fp8mm_row_scale");
  }
  return unless_idle(job);
}

std::optional<Pass> validate(const fp8mm_dequantize_args& args, Operands& operands) {
  check_dimension("rows", args.rows);
  check_dimension("cols", args.cols);
  const Shape shape{args.rows, args.cols};
  const Compressed q = operands.codes("q", args.q, "meta", args.meta, shape);
  const Scale scale = operands.scale("scale", args.scale, shape);
  if (q.meta.type) check_by_row("scale", scale, args.scale, "a 2:4 sparse matrix");
  const Matrix x = operands.matrix("x", args.x, kFloatTypes, shape, Access::kWrite);
  if (shape.empty()) return std::nullopt;
  return Dequantize{args.rows, args.cols, q.values, x, scale, q.meta};
}

}  // namespace fp8mm

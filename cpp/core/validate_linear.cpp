// Validates the arguments of fp8mm_linear and fp8mm_gemm.
#include "core/errors.hpp"
#include "core/validate_product.hpp"

namespace fp8mm {
namespace {

struct Names {
  const char *x, *x_scale, *x_meta, *out;
  WeightNames w;
};

constexpr Names kGemmNames{"a", "a_scale", "a_meta", "d", {"b", "b_scale", "bias", "b_meta", "", "", ""}};
constexpr Names kLinearNames{"x", "x_scale", "x_meta", "out", FP8MM_WEIGHT_NAMES("w", "bias")};

const char* name_of_kind(bool selective) {
  return selective ? "a selective call" : "a call with a 2:4 sparse operand";
}

// Refuses options that don't go together.
void check_kind(const fp8mm_linear_args& args, const Names& names) {
  const bool grouped = is_given(args.group_sizes), selective = args.flags & FP8MM_SELECTIVE;
  const bool sparse_x = is_given(args.x_meta), sparse_w = is_given(args.w.meta);
  if (grouped && args.batch == 0) {
    fail_invalid("batch is 0, but group_sizes is set; set batch to the number of groups, at least 1");
  }
  if (args.flags & FP8MM_MASKED_GROUPS ? !grouped : args.flags & FP8MM_ZERO_MASKED_ROWS) {
    fail_invalid("flags is ", args.flags, ", but masked rows need both FP8MM_MASKED_GROUPS and group_sizes");
  }
  if (grouped && is_given(args.residual)) {
    fail_invalid(
        "residual is set, but a call with group_sizes takes none; add it afterwards, or call fp8mm_moe");
  }
  if (sparse_x && sparse_w) {
    fail_invalid(names.x_meta, " and ", names.w.meta,
                 " are both set, but only one operand may be 2:4 sparse; keep the other dense");
  }
  if (!selective && !sparse_x && !sparse_w) return;
  if (selective && (sparse_x || sparse_w)) {
    fail_invalid(sparse_x ? names.x_meta : names.w.meta,
                 " is set, but a selective call takes no 2:4 sparse operand; pass dense ones");
  }
  if (grouped || args.batch > 1) {
    fail_invalid(grouped ? "group_sizes is set" : concat("batch is ", args.batch), ", but ",
                 name_of_kind(selective), " multiplies single matrices; make one call for each");
  }
}

void check_column_major(const char* name, const Gemm& gemm) {
  if (gemm.n <= 1 || gemm.k == 0 || gemm.b.row_stride == 1) return;
  fail_invalid(
      name, " is ", describe_layout(gemm.b, {gemm.n, gemm.k}),
      ", but a selective call needs column-major weights, with a row_stride of 1; store them that way "
      "once, in Python with column_major()");
}

void check_quantised_input(const fp8mm_linear_args& args, const Names& names, Gemm& gemm,
                           Operands& operands) {
  const Shape shape{gemm.m, gemm.k, gemm.a_batch()};
  const Compressed a = operands.codes(names.x, args.x, names.x_meta, args.x_meta, shape);
  if (args.activation || args.norm.kind) {
    fail_invalid(args.activation ? "activation" : "norm",
                 " is set, but x is already quantised; pass it to the quantiser instead");
  }
  gemm.a = a.values;
  gemm.a_meta = a.meta;
  gemm.a_scale = operands.scale(names.x_scale, args.x_scale, shape);
}

void check_float_input(const fp8mm_linear_args& args, Function function, const Names& names, Gemm& gemm,
                       Operands& operands) {
  const Shape shape{gemm.m, gemm.k * check_activation("activation", args.activation), gemm.a_batch()};
  check_dimension("2 * k, the width of x under a gate,", shape.cols);
  gemm.a = operands.matrix(names.x, args.x, kFloatTypes, shape,
                           function == Function::kGemm ? Access::kRead : Access::kReadOrOutput);
  gemm.prologue.activation = args.activation;
  gemm.prologue.norm = check_norm(args.norm, args.activation, shape.cols, operands);
  if (!gemm.selective) check_quantising(args.w, names.w, gemm, operands);
  if (!is_given(args.x_scale.values)) return;
  if (!gemm.selective) {
    fail_invalid("x_scale is set, but x is ", kTypes[args.x.type].name,
                 "; leave it zero, and fix a scale with w.input_scale");
  }
  gemm.a_scale = operands.scale(names.x_scale, args.x_scale, {gemm.m, gemm.k});
}

void check_output(const fp8mm_linear_args& args, Function function, const Names& names, Gemm& gemm,
                  Operands& operands) {
  if (gemm.n % check_activation("output_activation", args.output_activation)) {
    fail_invalid("w has ", gemm.n, " rows, but the output_activation ",
                 kActivationNames[args.output_activation],
                 " needs an even number; pass the gates and then as many ups");
  }
  gemm.epilogue.activation = args.output_activation;
  const Shape shape{gemm.m, gemm.d_cols(), gemm.a_batch()};
  gemm.epilogue.residual =
      operands.optional("residual", args.residual, kFloatTypes, shape, Access::kReadOrOutput);
  const bool saturates = function == Function::kLinear && is_fp8(args.out.type) && !gemm.routing.sizes.type;
  gemm.d = operands.matrix(names.out, args.out, saturates ? kFp8Types : kFloatTypes, shape, Access::kWrite);
  if (!saturates && is_given(args.out_factor)) {
    fail_invalid("out_factor is set, but out is ", kTypes[args.out.type].name,
                 "; leave it zero, or pass an FP8 out");
  }
  gemm.epilogue.d_factor = operands.optional("out_factor", args.out_factor, 1u << FP8MM_FLOAT32, {1, 1});
}

}  // namespace

fp8mm_linear_args as_linear(const fp8mm_gemm_args& args) {
  fp8mm_linear_args linear{};
  linear.device = args.device, linear.stream = args.stream;
  linear.m = args.m, linear.n = args.n, linear.k = args.k, linear.batch = args.batch;
  linear.x = args.a, linear.x_scale = args.a_scale, linear.x_meta = args.a_meta;
  linear.w.values = args.b, linear.w.scale = args.b_scale, linear.w.meta = args.b_meta,
  linear.w.bias = args.bias;
  linear.out = args.d, linear.group_sizes = args.group_sizes;
  linear.flags = args.flags, linear.max_sms = args.max_sms, linear.kernel = args.kernel;
  linear.scratch = args.scratch, linear.scratch_bytes = args.scratch_bytes;
  return linear;
}

Linear validate(const fp8mm_linear_args& args, Function function, bool in_place, Operands& operands) {
  const Names& names = function == Function::kGemm ? kGemmNames : kLinearNames;
  check_dimension("m", args.m);
  check_dimension("n", args.n);
  check_dimension("k", args.k);
  check_dimension("batch", args.batch);
  Gemm gemm = check_options(args.device, args.flags,
                            FP8MM_SELECTIVE | FP8MM_MASKED_GROUPS | FP8MM_ZERO_MASKED_ROWS, args.max_sms);
  check_kind(args, names);
  gemm.m = args.m, gemm.n = args.n, gemm.k = args.k, gemm.batch = args.batch ? args.batch : 1;
  gemm.routing.sizes = operands.optional("group_sizes", args.group_sizes, kIntegerTypes, {1, gemm.batch});
  gemm.routing.masked = args.flags & FP8MM_MASKED_GROUPS;

  check_weight(args.w, names.w, gemm, operands);
  const bool takes_floats = !is_given(args.x_meta) && (function == Function::kLinear || gemm.selective);
  if (takes_floats && !is_fp8(args.x.type)) {
    check_float_input(args, function, names, gemm, operands);
  } else {
    check_quantised_input(args, names, gemm, operands);
  }
  if (gemm.selective || gemm.sparse()) {
    check_by_row(names.x_scale, gemm.a_scale, args.x_scale, name_of_kind(gemm.selective));
    check_by_row(names.w.scale, gemm.b_scale, args.w.scale, name_of_kind(gemm.selective));
  }
  if (gemm.selective) check_column_major(names.w.values, gemm);
  check_output(args, function, names, gemm, operands);
  if (in_place && gemm.k > 0) gemm.d.data = gemm.a.data;
  return {gemm, (args.flags & FP8MM_ZERO_MASKED_ROWS) != 0};
}

}  // namespace fp8mm

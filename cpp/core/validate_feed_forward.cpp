// Validates the arguments of fp8mm_feed_forward and fp8mm_moe.
#include "core/errors.hpp"
#include "core/validate_product.hpp"

namespace fp8mm {
namespace {

constexpr WeightNames kUpNames FP8MM_WEIGHT_NAMES("up", "up_bias");
constexpr WeightNames kDownNames FP8MM_WEIGHT_NAMES("down", "down_bias");

void check_experts(const fp8mm_feed_forward_args& args, Function function) {
  if (function == Function::kFeedForward) {
    if (args.experts || args.top || is_given(args.expert_ids) || is_given(args.expert_weights)) {
      fail_invalid(
          "experts is ", args.experts, " and top is ", args.top,
          ", but fp8mm_feed_forward has no experts; leave their four fields zero, or call fp8mm_moe");
    }
    return;
  }
  check_dimension("experts", args.experts);
  check_dimension("top", args.top);
  check_dimension("m * top, the number of choices,", args.m * args.top);
  if (args.experts == 0) fail_invalid("experts is 0, but must be at least 1");
  if (is_given(args.up.meta) || is_given(args.down.meta)) {
    fail_invalid(is_given(args.up.meta) ? "up" : "down",
                 " is 2:4 sparse, but experts must be dense; quantise them instead");
  }
}

}  // namespace

FeedForward validate(const fp8mm_feed_forward_args& args, Function function, Operands& operands) {
  const bool has_experts = function == Function::kMoe;
  check_dimension("m", args.m);
  check_dimension("n", args.n);
  check_dimension("k", args.k);
  check_dimension("hidden", args.hidden);
  const int64_t up_rows = args.hidden * check_activation("activation", args.activation);
  check_dimension("2 * hidden, the rows of up under a gate,", up_rows);
  check_reserved("args", args.reserved);
  check_experts(args, function);

  Gemm up = check_options(args.device, args.flags, has_experts ? 0 : FP8MM_SPARSE_HIDDEN, args.max_sms);
  up.m = has_experts ? args.m * args.top : args.m;
  up.batch = has_experts ? args.experts : 1;
  Gemm down = up;
  up.n = up_rows, up.k = args.k;
  down.n = args.n, down.k = args.hidden;

  up.a = operands.matrix("x", args.x, kFloatTypes, {args.m, args.k}, Access::kReadOrOutput);
  up.prologue.norm = check_norm(args.norm, FP8MM_NO_ACTIVATION, args.k, operands);
  check_weight(args.up, kUpNames, up, operands);
  check_quantising(args.up, kUpNames, up, operands);
  check_weight(args.down, kDownNames, down, operands);
  check_quantising(args.down, kDownNames, down, operands);
  const Shape shape{args.m, args.n}, choices{args.m, args.top};
  const Matrix residual =
      operands.optional("residual", args.residual, kFloatTypes, shape, Access::kReadOrOutput);
  const Matrix out = operands.matrix("out", args.out, kFloatTypes, shape, Access::kWrite);

  if (!has_experts) {
    down.epilogue.residual = residual;
    down.d = out;
    return {up, down, args.activation, (args.flags & FP8MM_SPARSE_HIDDEN) != 0};
  }
  const Route route{.tokens = args.m,
                    .top = args.top,
                    .experts = args.experts,
                    .ids = operands.matrix("expert_ids", args.expert_ids, kIntegerTypes, choices)};
  const Combine combine{
      .tokens = args.m,
      .top = args.top,
      .cols = args.n,
      .weights = operands.matrix("expert_weights", args.expert_weights, kFloatTypes, choices),
      .residual = residual,
      .y = out};
  return {up, down, args.activation, false, route, combine};
}

}  // namespace fp8mm

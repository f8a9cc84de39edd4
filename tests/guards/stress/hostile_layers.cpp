#include "hostile_layers.hpp"

#include <cmath>

#include "judge.hpp"

namespace {

constexpr size_t kMostScratch = 4 << 20;

fp8mm_weight draw_weight(Draw& draw, Extent extent, bool sparse = false, bool column_major = false) {
  fp8mm_weight weight{};
  if (sparse) draw.sparse(extent, weight.values, weight.meta);
  if (!sparse) weight.values = draw.matrix(draw.fp8_type(), extent, column_major);
  weight.scale = draw.scale(draw.scale_type(), extent, sparse || column_major);
  if (draw.random.one_in(2)) weight.bias = draw.matrix(draw.float_type(), {1, extent.rows, extent.batch});
  if (draw.wrong()) weight.reserved = draw.unknown(0);
  return weight;
}

// Weight-only overrides the other choices, so it has none that could be wrong.
void draw_quantising(Draw& draw, fp8mm_weight& weight) {
  weight.input_flags = draw.flags(draw.random.pick<uint32_t>({0, 0, FP8MM_POWER_OF_TWO, FP8MM_WEIGHT_ONLY}));
  if (weight.input_flags & FP8MM_WEIGHT_ONLY) return;
  weight.input_amax_limit = draw.random.pick<double>({0, 0, 0, 1, 1e-300, 1e300, INFINITY});
  if (draw.wrong()) weight.input_amax_limit = draw.random.pick<double>({-1, NAN});
  const bool excluded = weight.input_flags || weight.input_amax_limit != 0;
  if (excluded ? draw.wrong() : draw.random.one_in(2))
    weight.input_scale = draw.matrix(draw.scale_type(), {1, 1});
}

template <class Args>
void draw_output(Draw& draw, Args& args, Extent extent, bool takes_residual, bool saturates = false) {
  args.out = draw.matrix(saturates ? draw.fp8_type() : draw.float_type(), extent);
  if (takes_residual ? draw.random.one_in(2) : draw.wrong())
    args.residual = !saturates && draw.random.one_in(2) ? args.out : draw.matrix(draw.float_type(), extent);
}

// out_factor came after the first release.
const fp8mm_linear_args* as_given(Draw& draw, const fp8mm_linear_args& args) {
  constexpr size_t kOldest = offsetof(fp8mm_linear_args, out_factor);
  return sized(draw, args, kOldest, args.out_factor.type ? sizeof args : kOldest);
}

const fp8mm_feed_forward_args* as_given(Draw& draw, const fp8mm_feed_forward_args& args) {
  return sized(draw, args, sizeof args, sizeof args);
}

// Gives the scratch that the call asks for, in a block of just that size, or else less.
template <class Args>
void finish(Draw& draw, Functions<Args> functions, Args& args, fp8mm_weight& weight, bool full, double work) {
  args.max_sms = draw.wrong() ? -1 : draw.random.pick({0, 1, INT32_MAX});
  if (draw.random.one_in(3)) args.kernel = draw_kernel(draw);
  bool launch_must_fail = spoil(draw, {&args.x, &weight.values, &weight.scale.values, &args.out}, full);
  if (full && !launch_must_fail && draw.hostile()) {
    (draw.random.one_in(2) ? weight.values : weight.scale.values).data = args.out.data;
    launch_must_fail = true;
  }

  args.struct_size = sizeof args;
  size_t bytes = 0;
  functions.scratch_bytes(&args, &bytes);
  if (bytes > kMostScratch) draw.too_large = draw.may_fail = true, bytes = 0;
  if (bytes && draw.hostile()) bytes = draw.random.pick<size_t>({0, bytes / 2, bytes - 1});
  if (bytes) args.scratch = draw.block(args.scratch_bytes = bytes);
  if (full && draw.hostile()) {
    args.scratch = draw.random.pick<void*>({nullptr, args.out.data});
    args.scratch_bytes = draw.random.pick<size_t>({1, SIZE_MAX / 2, SIZE_MAX});
    launch_must_fail = true;
  }
  judge_product(draw, functions, as_given(draw, args), launch_must_fail, work <= kMostWork);
}

void block(Draw& draw, bool has_experts) {
  fp8mm_feed_forward_args args{.device = draw.device(),
                               .m = draw.dimension(20),
                               .n = draw.dimension(70),
                               .hidden = draw.dimension(150),
                               .activation = draw.activation()};
  const bool in_place = draw.random.one_in(4);
  args.k = in_place ? args.n : draw.dimension(150);
  if (has_experts) {
    args.experts = draw.dimension(5), args.top = draw.dimension(4);
    if (args.experts == 0) draw.must_fail = true;
    args.expert_ids = draw.matrix(draw.integer_type(), {args.m, args.top});
    args.expert_weights = draw.matrix(draw.float_type(), {args.m, args.top});
  } else if (draw.wrong()) {
    (draw.random.one_in(2) ? args.experts : args.top) = 1;
  }
  const int64_t batch = has_experts ? args.experts : 1;
  const auto sparse = [&] { return has_experts ? draw.wrong() : draw.random.one_in(6); };
  args.up = draw_weight(draw, {widened(args.hidden, args.activation), args.k, batch}, sparse());
  args.down = draw_weight(draw, {args.n, args.hidden, batch}, sparse(), draw.random.one_in(3));
  draw_quantising(draw, args.up);
  draw_quantising(draw, args.down);
  draw_output(draw, args, {args.m, args.n}, true);
  args.x = in_place ? args.out : draw.matrix(draw.float_type(), {args.m, args.k});
  args.norm = draw.norm(args.k, FP8MM_NO_ACTIVATION);
  const bool sparse_hidden = has_experts ? draw.wrong() : draw.random.one_in(2);
  args.flags = draw.flags(draw.random.between(0, 7) | (sparse_hidden ? FP8MM_SPARSE_HIDDEN : 0));
  if (draw.wrong()) args.flags |= draw.random.pick({FP8MM_SELECTIVE, FP8MM_MASKED_GROUPS});
  if (draw.wrong()) args.reserved = draw.unknown(0);

  const auto functions = has_experts ? kMoe : kFeedForward;
  const bool full = args.m > 0 && args.n > 0 && args.k > 0 && args.hidden > 0 && batch > 0;
  const double work =
      ((1.0 + args.m) * (1.0 + args.top) + batch) * (1.0 + args.hidden) * (1.0 + args.n + args.k);
  finish(draw, functions, args, draw.random.one_in(2) ? args.up : args.down, full, work);
}

}  // namespace

void hostile_linear(Draw& draw) {
  enum Kind { kDense, kInPlace, kQuantised, kSparse, kSelective, kBatch, kGroups, kMasked };
  const int kind = draw.random.between(kDense, kMasked);
  fp8mm_linear_args args{.device = draw.device(), .m = draw.dimension(40)};
  const int64_t width = draw.dimension(70);
  args.output_activation = draw.activation();
  args.n = widened(width, args.output_activation);
  if (args.n != width && draw.wrong()) --args.n;
  args.k = kind == kInPlace ? width : draw.dimension(300);
  if (kind != kInPlace && kind != kQuantised) args.activation = draw.activation();
  if (kind == kQuantised && draw.wrong()) args.activation = FP8MM_RELU;
  if (kind >= kBatch) args.batch = draw.dimension(4);
  const int64_t batch = args.batch ? args.batch : 1, batch_of_x = kind == kGroups ? 1 : batch;

  args.w = draw_weight(draw, {args.n, args.k, batch}, kind == kSparse, kind == kSelective);
  const bool saturates = kind != kInPlace && (kind < kGroups ? draw.random.one_in(4) : draw.wrong());
  draw_output(draw, args, {args.m, width, batch_of_x}, kind < kGroups, saturates);
  if (saturates ? draw.random.one_in(2) : draw.wrong()) args.out_factor = draw.matrix(FP8MM_FLOAT32, {1, 1});
  const Extent x{args.m, widened(args.k, args.activation), batch_of_x};
  args.x =
      kind == kInPlace ? args.out : draw.matrix(kind == kQuantised ? draw.fp8_type() : draw.float_type(), x);
  if (kind == kQuantised || (kind != kSelective && draw.wrong()))
    args.x_scale = draw.scale(draw.scale_type(), x, false);
  if (kind != kQuantised) args.norm = draw.norm(args.k, args.activation);
  if (kind != kQuantised && kind != kSelective) draw_quantising(draw, args.w);
  if (kind >= kGroups) args.group_sizes = draw.matrix(draw.integer_type(), {1, batch});
  if (kind >= kGroups && args.batch == 0) draw.must_fail = true;

  args.flags = draw.flags(draw.random.between(0, 7) | (kind == kSelective ? FP8MM_SELECTIVE : 0));
  if (kind == kMasked) args.flags |= FP8MM_MASKED_GROUPS;
  if (kind == kMasked ? draw.random.one_in(2) : draw.wrong()) args.flags |= FP8MM_ZERO_MASKED_ROWS;
  if (draw.wrong()) args.flags |= FP8MM_SPARSE_HIDDEN;
  finish(draw, kLinear, args, args.w, args.m > 0 && width > 0 && args.k > 0,
         (1.0 + args.m) * (1.0 + args.n) * (1.0 + args.k) * batch);
}

void hostile_feed_forward(Draw& draw) { block(draw, false); }
void hostile_moe(Draw& draw) { block(draw, true); }

// A float x is quantised with scales that are powers of two, or not at all, so these results are exact too.
#include <algorithm>

#include "caller.hpp"

namespace {

// Up to this k, a product of two rows is exact in e4m3.
constexpr int kMostTinyK = 4;

fp8mm_matrix float_rows(const Inputs& inputs, int top) {
  return fp8mm_row_major(inputs.floats[top], FP8MM_FLOAT32, Inputs::kCols);
}

}  // namespace

fp8mm_weight Caller::draw_weight(int top, bool weight_only) {
  return {.values = batched(fp8mm_row_major(device_.codes[top], FP8MM_E4M3, Inputs::kCols), Inputs::kCols),
          .scale = {batched(fp8mm_strided(&device_.scales[top], FP8MM_FLOAT32, 1, 0), 1), 1, FP8MM_WHOLE},
          .bias = batched(fp8mm_vector(&device_.bias[top], FP8MM_FLOAT32), 1),
          .input_flags = weight_only ? FP8MM_WEIGHT_ONLY : FP8MM_POWER_OF_TWO};
}

fp8mm_linear_args Caller::draw_linear(Rectangle x, Rectangle w) {
  const Output out = reserve(random_.pick({FP8MM_BFLOAT16, FP8MM_FLOAT32}), x.rows, w.rows);
  const bool has_residual = random_.one_in(2);
  for (int row = 0; row < x.rows; ++row) {
    for (int col = 0; col < w.rows; ++col) {
      const int sum = dot(host_.values[x.top + row], host_.values[w.top + col], x.cols);
      const float residual = has_residual ? host_.floats[row][col] : 0;
      out.expect_rounded(row, col, sum * host_.scales[w.top + col] + host_.bias[w.top + col] + residual);
    }
  }
  return {.m = x.rows,
          .n = w.rows,
          .k = x.cols,
          .x = float_rows(device_, x.top),
          .w = draw_weight(w.top, random_.one_in(3)),
          .out = out.matrix,
          .residual = has_residual ? float_rows(device_, 0) : fp8mm_matrix{},
          .activation = random_.pick({FP8MM_NO_ACTIVATION, FP8MM_RELU}),
          .output_activation = random_.pick({FP8MM_NO_ACTIVATION, FP8MM_RELU}),
          .flags = random_.pick<uint32_t>({0, FP8MM_FAST_ACCUM, FP8MM_BATCH_INVARIANT}),
          .scratch = scratch_,
          .scratch_bytes = kScratchBytes};
}

fp8mm_feed_forward_args Caller::draw_feed_forward(bool has_experts, Rectangle x, Rectangle down) {
  const bool weight_only = random_.one_in(2);
  const int k = random_.between(1, weight_only ? kMostShortK : kMostTinyK), up_top = draw_top();
  const int hidden = std::min(down.cols, 272), top = has_experts ? random_.between(1, Inputs::kTop) : 1;
  const Output out = reserve(FP8MM_FLOAT32, x.rows, down.rows);
  for (int row = 0; row < x.rows; ++row) {
    std::vector<float> total(host_.floats[row], host_.floats[row] + down.rows);
    for (int choice = 0; choice < top; ++choice) {
      const int expert = has_experts ? host_.expert_ids[x.top + row][choice] : 0;
      if (expert < 0 || expert >= Inputs::kExperts) continue;
      uint8_t values[Inputs::kCols];
      for (int unit = 0; unit < hidden; ++unit)
        values[unit] = dot(host_.values[x.top + row], host_.values[up_top + expert * kBatchRows + unit], k);
      for (int col = 0; col < down.rows; ++col) {
        const int at = down.top + expert * kBatchRows + col;
        const float result = dot(values, host_.values[at], hidden) * host_.scales[at] + host_.bias[at];
        total[col] += result * (has_experts ? host_.scales[row + choice] : 1);
      }
    }
    for (int col = 0; col < down.rows; ++col) out.expect(row, col, total[col]);
  }

  fp8mm_feed_forward_args args{.m = x.rows,
                               .n = down.rows,
                               .k = k,
                               .hidden = hidden,
                               .x = float_rows(device_, x.top),
                               .up = draw_weight(up_top, random_.one_in(3)),
                               .down = draw_weight(down.top, weight_only),
                               .out = out.matrix,
                               .residual = float_rows(device_, 0),
                               .activation = FP8MM_RELU,
                               .scratch = scratch_,
                               .scratch_bytes = kScratchBytes};
  args.up.scale = fp8mm_tensor_scale(&device_.one, FP8MM_FLOAT32), args.up.bias = {};
  if (!has_experts) return args;
  args.experts = Inputs::kExperts, args.top = top;
  args.expert_ids = fp8mm_row_major(device_.expert_ids[x.top], FP8MM_INT32, Inputs::kTop);
  args.expert_weights = fp8mm_strided(device_.scales, FP8MM_FLOAT32, 1, 1);
  return args;
}

#include <algorithm>

#include "caller.hpp"

namespace {

constexpr int kBlock = Inputs::kBlock;

fp8mm_scale block_scale(const float* first, int block_rows) {
  return fp8mm_block_scale(first, FP8MM_FLOAT32, block_rows, kBlock, Inputs::kCols);
}

void make_sparse(const Inputs& inputs, int top, fp8mm_matrix& values, fp8mm_matrix& meta) {
  values = fp8mm_row_major(inputs.kept[top], FP8MM_E4M3, Inputs::kCols / 2);
  meta = fp8mm_sparse_meta(inputs.meta[0][top], Inputs::kRows);
}

}  // namespace

fp8mm_gemm_args Caller::draw_gemm(Kind kind, Rectangle a, Rectangle b) {
  const int m = a.rows, n = b.rows, k = a.cols;
  const int batch = kind == Kind::kBatch || kind == Kind::kGroups ? random_.between(2, 4) : 1;
  const int outputs = kind == Kind::kBatch ? batch : 1;
  // Misaligned rows send a GPU's call through scratch, or to its general kernel.
  const int left = kind == Kind::kDense && random_.one_in(4) ? random_.between(1, 15) : 0;
  const bool has_bias = random_.one_in(2);
  const Output d = reserve(random_.pick({FP8MM_BFLOAT16, FP8MM_FLOAT32}), outputs * m, n);

  const auto codes = [&](int top) {
    return batched(fp8mm_row_major(&device_.codes[top][left], FP8MM_E4M3, Inputs::kCols), Inputs::kCols);
  };
  const auto row_scale = [&](int top) {
    return fp8mm_scale{batched(fp8mm_strided(&device_.scales[top], FP8MM_FLOAT32, 1, 0), 1), 1, FP8MM_WHOLE};
  };
  fp8mm_gemm_args args{.m = m,
                       .n = n,
                       .k = k,
                       .a = codes(a.top),
                       .b = codes(b.top),
                       .a_scale = row_scale(a.top),
                       .b_scale = row_scale(b.top),
                       .d = d.matrix,
                       .flags = random_.pick<uint32_t>({0, 0, FP8MM_FAST_ACCUM, FP8MM_BATCH_INVARIANT}),
                       .batch = batch};
  args.d.batch_stride = m * d.matrix.row_stride;
  if (has_bias) args.bias = batched(fp8mm_vector(&device_.bias[b.top], FP8MM_FLOAT32), 1);
  if (random_.one_in(2)) args.scratch = scratch_, args.scratch_bytes = kScratchBytes;
  if (kind == Kind::kBlocks) {
    args.a_scale = block_scale(device_.block_scales[a.top], 1);
    args.b_scale = block_scale(device_.block_scales[b.top], kBlock);
  }
  if (kind == Kind::kGroups) args.group_sizes = fp8mm_vector(&device_.group_sizes[n], FP8MM_INT32);
  if (kind == Kind::kSparseA) make_sparse(device_, a.top, args.a, args.a_meta);
  if (kind == Kind::kSparseB) make_sparse(device_, b.top, args.b, args.b_meta);
  if (kind == Kind::kSelective) {
    args.flags |= FP8MM_SELECTIVE;
    args.b = fp8mm_strided(&device_.columns[0][b.top], FP8MM_E4M3, 1, Inputs::kRows);
  }

  const auto product = [&](int a_row, int b_row) {
    const uint8_t *x = host_.values[a_row] + left, *y = host_.values[b_row] + left;
    if (kind != Kind::kBlocks) return dot(x, y, k) * host_.scales[a_row] * host_.scales[b_row];
    float sum = 0;
    for (int col = 0; col < k; col += kBlock) {
      sum += dot(x + col, y + col, std::min(kBlock, k - col)) * host_.block_scales[a_row][col / kBlock] *
             host_.block_scales[b.top + (b_row - b.top) / kBlock][col / kBlock];
    }
    return sum;
  };
  // Which matrix of b a row of d meets; `batch` if it is past the last group.
  const auto matrix_of = [&](int row) {
    if (kind != Kind::kGroups) return row / m;
    int group = 0;
    while (group < batch && (row -= host_.group_sizes[n + group]) >= 0) ++group;
    return group;
  };
  for (int row = 0; row < outputs * m; ++row) {
    const int matrix = matrix_of(row), a_row = a.top + row / m * kBatchRows + row % m;
    for (int col = 0; col < n; ++col) {
      const int b_row = b.top + matrix * kBatchRows + col;
      const float bias = has_bias ? host_.bias[b_row] : 0;
      d.expect_rounded(row, col, matrix == batch ? 0 : product(a_row, b_row) + bias);
    }
  }
  return args;
}

// A product from a line of text: "m n k groups", then any of the words below. Its arrays have no addresses.
//
//   fast, constant        fast_accum, constant_weights
//   blocks                1x128 scales on a, and 128x128 on b
//   a_blocks, row_blocks  1x128 scales on a, and row or 1x128 scales on b
//   blocks64, blocks32    1x64 scales on a and 64x64 on b; MXFP8
//   bfloat16, float16     a weight-only product from that type
//   e5m2                  b has that format
//   columns, unaligned    b is column-major, has gaps of 3 bytes between its rows or columns
//   sparse_a, sparse_b    a 2:4 operand
//   sparse_d              the result is 2:4, with 1x256 scales
//   hidden                a 2:4 a has 1x256 scales, like the hidden values that sparse_d writes
//   relu2, swiglu         an activation of the result
//   residual, fp8         a residual; a result in e4m3 with 1x128 scales
//   floats, norm          a is bfloat16, and perhaps normed
//   gathered              each row of a is gathered from an eighth as many
//   layer                 the product follows a pass, and is planned for that
#pragma once

#include <algorithm>
#include <iterator>
#include <set>
#include <sstream>
#include <string>

#include "core/problem.hpp"

namespace fp8mm {

inline Gemm parse_problem(const std::string& line) {
  constexpr int32_t kBlock = 128, kGatheredTimes = 8;
  Gemm gemm;
  int64_t groups = 0;
  std::istringstream in(line);
  in >> gemm.m >> gemm.n >> gemm.k >> groups;
  const std::set<std::string> words{std::istream_iterator<std::string>(in), {}};
  const int64_t m = gemm.m, n = gemm.n, k = gemm.k, batch = gemm.batch = std::max<int64_t>(groups, 1);

  const auto matrix = [](fp8mm_type type, int64_t rows, int64_t cols, int64_t count = 1) {
    return Matrix{nullptr, type, rows == 1 ? 0 : cols, 1, count == 1 ? 0 : rows * cols};
  };
  const auto scale = [&](int64_t rows, int64_t cols, int32_t block_rows, bool blocks, int64_t count = 1) {
    return Scale{
        matrix(FP8MM_FLOAT32, divide_up(rows, block_rows), blocks ? divide_up(cols, kBlock) : 1, count),
        block_rows, blocks ? kBlock : int32_t{FP8MM_WHOLE}};
  };
  const auto make_sparse = [&](Matrix& values, Matrix& meta, int64_t rows, int64_t cols) {
    values = matrix(FP8MM_E4M3, rows, round_up(cols, kMetaCols) / 2);
    meta = matrix(FP8MM_UINT8, round_up(rows, kMetaCols), kMetaBytes, divide_up(cols, kMetaCols));
  };
  const bool blocks = words.contains("blocks"), b_blocks = blocks || words.contains("row_blocks");
  gemm.a = matrix(FP8MM_E4M3, m, k);
  gemm.b = matrix(FP8MM_E4M3, n, k, batch);
  gemm.a_scale = scale(m, k, 1, b_blocks || words.contains("a_blocks"));
  gemm.b_scale = scale(n, k, blocks ? kBlock : 1, b_blocks, batch);
  if (words.contains("blocks64")) {
    gemm.a_scale = {matrix(FP8MM_FLOAT32, m, divide_up(k, 64)), 1, 64};
    gemm.b_scale = {matrix(FP8MM_FLOAT32, divide_up(n, 64), divide_up(k, 64), batch), 64, 64};
  }
  if (words.contains("blocks32")) {
    gemm.a_scale = {matrix(FP8MM_E8M0, m, divide_up(k, 32)), 1, 32};
    gemm.b_scale = {matrix(FP8MM_E8M0, n, divide_up(k, 32), batch), 1, 32};
  }
  if (words.contains("bfloat16")) gemm.a.type = FP8MM_BFLOAT16, gemm.a_scale = {};
  if (words.contains("float16")) gemm.a.type = FP8MM_FLOAT16, gemm.a_scale = {};
  if (words.contains("e5m2")) gemm.b.type = FP8MM_E5M2;
  if (words.contains("columns")) gemm.b.row_stride = 1, gemm.b.col_stride = n;
  if (words.contains("unaligned")) (words.contains("columns") ? gemm.b.col_stride : gemm.b.row_stride) += 3;
  if (words.contains("sparse_a")) make_sparse(gemm.a, gemm.a_meta, m, k);
  if (words.contains("sparse_b")) make_sparse(gemm.b, gemm.b_meta, n, k);
  if (words.contains("relu2")) gemm.epilogue.activation = FP8MM_RELU2;
  if (words.contains("swiglu")) gemm.epilogue.activation = FP8MM_SWIGLU;
  gemm.d = matrix(words.contains("fp8") ? FP8MM_E4M3 : FP8MM_BFLOAT16, m, gemm.d_cols());
  if (words.contains("fp8")) gemm.epilogue.d_scale = scale(m, gemm.d_cols(), 1, true);
  if (words.contains("sparse_d")) {
    make_sparse(gemm.d, gemm.epilogue.d_meta, m, n);
    gemm.epilogue.d_scale = {matrix(FP8MM_FLOAT32, m, divide_up(n, kSparseHiddenBlock)), 1,
                             kSparseHiddenBlock};
  }
  if (words.contains("hidden"))
    gemm.a_scale = {matrix(FP8MM_FLOAT32, m, divide_up(k, kSparseHiddenBlock)), 1, kSparseHiddenBlock};
  if (words.contains("residual")) gemm.epilogue.residual = gemm.d;
  if (words.contains("floats")) {
    gemm.a.type = FP8MM_BFLOAT16;
    gemm.a_scale = {};
    gemm.prologue.format = FP8MM_E4M3;
  }
  if (words.contains("norm")) gemm.prologue.norm = {true, 1e-6f, matrix(FP8MM_BFLOAT16, 1, k)};
  if (groups) gemm.routing.sizes = matrix(FP8MM_INT32, 1, groups);
  if (words.contains("gathered")) {
    gemm.routing.a_rows = matrix(FP8MM_INT32, 1, m);
    gemm.routing.a_height = divide_up(m, kGatheredTimes);
  }
  gemm.fast_accum = words.contains("fast");
  gemm.constant_weights = words.contains("constant");
  gemm.follows_pass = words.contains("layer");
  return gemm;
}

}  // namespace fp8mm

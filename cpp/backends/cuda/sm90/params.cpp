#include "backends/cuda/sm90/params.hpp"

#include "backends/cuda/driver.hpp"
#include "backends/cuda/sm90/support.hpp"
#include "backends/cuda/tma.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

struct Dimension {
  int64_t size, stride;  // The stride counts elements of the matrix. The first dimension has none.
  int64_t box;
};

// Encodes a tensor map. Elements are opaque, of `bytes` each. Loads past an edge give zeros, and stores past
// it are dropped.
Status map(const Matrix& matrix, int bytes, std::initializer_list<Dimension> dimensions, bool swizzled,
           CUtensorMap& result) {
  constexpr int kMostDimensions = 5;
  const CUtensorMapDataType type = bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                   : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  const Dimension& cols = *dimensions.begin();
  const int64_t row_bytes = swizzled ? cols.box * bytes : 0;
  const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                     : row_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                       : CU_TENSOR_MAP_SWIZZLE_NONE;
  cuuint64_t sizes[kMostDimensions], strides[kMostDimensions];
  cuuint32_t box[kMostDimensions], steps[kMostDimensions], rank = 0;
  for (const Dimension& dimension : dimensions) {
    sizes[rank] = dimension.size;
    // A dimension of size 1 has stride 0, which TMA doesn't take.
    strides[rank] = dimension.stride ? dimension.stride * bytes_of(matrix.type)
                                     : round_up(cols.size * bytes, kTmaAlignment);
    box[rank] = static_cast<cuuint32_t>(dimension.box);
    steps[rank++] = 1;
  }
  return check(
      driver().encode_tensor_map(&result, type, rank, matrix.data, sizes, strides + 1, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a matrix to TMA");
}

Dimension batch_of(const Matrix& matrix, const Gemm& gemm) {
  return {matrix.batch_stride ? gemm.batch : 1, matrix.batch_stride, 1};
}

Operand describe(const Matrix& matrix, int64_t rows, int tile_rows, bool gated, bool grouped) {
  const bool has_tail = !gated && !grouped && rows % tile_rows != 0;
  return {static_cast<int>(rows), gated ? static_cast<int>(rows / 2) : 0, !has_tail || rows > tile_rows,
          has_tail, matrix.batch_stride != 0};
}

// The `sharers` blocks that need the same tile each load a part of it for all.
Status map_operand(const Gemm& gemm, const Matrix& matrix, const Operand& operand, Dimension cols,
                   int tile_rows, int sharers, OperandMaps& maps) {
  const int64_t stride = matrix.row_stride, share = tile_rows / sharers;
  const Dimension batch = batch_of(matrix, gemm);
  if (const int64_t half = operand.gate_rows) {
    const Dimension within{kGateRows, stride, kGateRows}, halves{2, half * stride, 2};
    const Dimension pairs{half / kGateRows, kGateRows * stride, share / (2 * kGateRows)};
    return map(matrix, 1, {cols, within, halves, pairs, batch}, true, maps.whole);
  }
  Status status;
  if (operand.has_whole)
    status = map(matrix, 1, {cols, {operand.rows, stride, share}, batch}, true, maps.whole);
  if (!status.ok() || !operand.has_tail) return status;
  return map(matrix, 1, {cols, {operand.rows, stride, operand.rows % tile_rows}, batch}, true, maps.tail);
}

// A box is one strip's rows for one stage. The metadata's rows are adjacent, so each of its matrices is one
// long run.
Status map_meta(const Gemm& gemm, const Tile& tile, CUtensorMap& result) {
  constexpr int kBytes = 8, kPerRow = kMetaBytes / kBytes;
  const Dimension run{round_up(gemm.n, FP8MM_SPARSE_PADDING) * kPerRow, 1, kMmaN * kPerRow};
  const Dimension sheets{divide_up(gemm.k, kMetaCols), gemm.b_meta.batch_stride, tile.k / kMetaCols};
  return map(gemm.b_meta, kBytes, {run, sheets, {1, 0, 1}}, false, result);
}

// The rows and columns of d.
std::pair<int64_t, int64_t> result_shape(const Gemm& gemm, const Tile& tile) {
  const int gated = is_gated(gemm.epilogue.activation);
  return tile.transposed ? std::pair(gemm.n, gemm.m >> gated) : std::pair(gemm.m, gemm.n >> gated);
}

// The tensor map of d or of the residual.
Status map_patches(const Gemm& gemm, const Tile& tile, const Matrix& matrix, CUtensorMap& result) {
  const auto [rows, cols] = result_shape(gemm, tile);
  const int bytes = bytes_of(matrix.type);
  const int box_cols =
      std::min(tile.patch_cols() >> is_gated(gemm.epilogue.activation), kSwizzleBytes / bytes);
  return map(matrix, bytes,
             {{cols, 1, box_cols}, {rows, matrix.row_stride, tile.patch_rows()}, batch_of(matrix, gemm)},
             true, result);
}

// Row scales are applied in the epilogue, even if the other operand has block scales.
Vector by_row(const Scale& scale) {
  const Matrix& values = scale.values;
  return {values.data, scale.by_row() ? values.type : 0, 1.0f, values.row_stride, values.batch_stride};
}

BlockScale by_block(const Scale& scale, int blocks, bool has_simple_rows) {
  constexpr int kFour = 4;
  Matrix values = scale.by_row() ? Matrix{} : scale.values;
  if (scale.block_cols == FP8MM_WHOLE) values.col_stride = 0;
  const bool aligned = values.row_stride % kFour == 0 && values.batch_stride % kFour == 0 &&
                       reinterpret_cast<uintptr_t>(values.data) % (kFour * sizeof(float)) == 0;
  const bool is_simple = values.type == FP8MM_FLOAT32 && has_simple_rows;
  // Copying in fours needs a multiple of four blocks: a shorter copy still touches 16 bytes, which may reach
  // past the end of the array.
  return {values, is_simple, is_simple && values.col_stride == 1 && aligned && blocks % kFour == 0};
}

// Which of the usual epilogues serves the problem, if any. A narrow tile also needs contiguous rows for them.
Plain plain_epilogue(const Gemm& gemm, const Tile& tile) {
  const Epilogue& epilogue = gemm.epilogue;
  const auto fits = [&](const Matrix& matrix) {
    const bool simple = matrix.col_stride == 1 && std::abs(matrix.row_stride) <= INT32_MAX / 2;
    return matrix.type == gemm.d.type && bytes_of(matrix.type) == 2 && (simple || tile.buffered());
  };
  const bool adds = epilogue.residual.type, is_half = gemm.d.type == FP8MM_FLOAT16;
  if (!fits(gemm.d) || (adds && !fits(epilogue.residual))) return Plain::kNone;
  if (epilogue.activation)
    return epilogue.activation == FP8MM_SWIGLU && !adds && !is_half ? Plain::kBFloat16Swiglu : Plain::kNone;
  if (is_half) return adds ? Plain::kHalfResidual : Plain::kHalf;
  return adds ? Plain::kBFloat16Residual : Plain::kBFloat16;
}

}  // namespace

ParamsBuilder::ParamsBuilder(const Gemm& gemm, const Tile& tile, const Plan& plan) : tile_(tile) {
  const Epilogue& epilogue = gemm.epilogue;
  const bool gated = is_gated(epilogue.activation), grouped = plan.groups, transposed = tile.transposed;
  const auto [rows, cols] = result_shape(gemm, tile);
  const Scale& weight_scale = transposed ? gemm.a_scale : gemm.b_scale;
  params_.a = describe(gemm.a, gemm.m, tile.m, gated && transposed, grouped && !transposed);
  params_.b = describe(gemm.b, gemm.n, plan.tile_n, gated && !transposed, grouped && transposed);
  // TMA needs no map of activations that the kernel gathers or quantises.
  if (Operand& activations = transposed ? params_.b : params_.a; plan.gathers || plan.quantizes)
    activations.has_whole = activations.has_tail = false;
  params_.d_mapped = tile.buffered() && !gemm.quantizes_d() && can_store(gemm.d, rows, cols);
  params_.plain = params_.d_mapped || !tile.buffered() ? plain_epilogue(gemm, tile) : Plain::kNone;
  params_.formats = (gemm.a.type == FP8MM_E5M2) + 2 * (gemm.b.type == FP8MM_E5M2);
  params_.activation = epilogue.activation;
  params_.plan = plan;
  params_.weight_block_rows = weight_scale.block_rows;
  params_.weight_scale_by_row = !has_whole_segments(gemm, weight_scale, transposed ? gemm.m : gemm.n, tile);
  params_.scale_blocks = static_cast<int>(divide_up(gemm.k, kScaleBlockK));
}

Status ParamsBuilder::update(const Gemm& gemm) {
  const Epilogue& epilogue = gemm.epilogue;
  params_.d = gemm.d;
  params_.residual = epilogue.residual;
  params_.a_scale = by_row(gemm.a_scale);
  params_.b_scale = by_row(gemm.b_scale);
  params_.sums_are_final = !params_.a_scale.type && !params_.b_scale.type && !epilogue.bias.type;
  // Only some epilogues skip the scaling of final sums, so the others must not even change a zero's sign.
  params_.bias = {epilogue.bias.data, epilogue.bias.type, params_.sums_are_final ? -0.0f : 0.0f,
                  epilogue.bias.col_stride, epilogue.bias.batch_stride};
  params_.group_sizes = gemm.routing.sizes;
  const Matrix& activations = tile_.transposed ? gemm.b : gemm.a;
  params_.gathered = {static_cast<const uint8_t*>(activations.data),
                      static_cast<const int32_t*>(gemm.routing.a_rows.data),
                      static_cast<uint32_t>(activations.row_stride), static_cast<int>(gemm.k)};
  params_.floats = {gemm.a, gemm.prologue.norm, static_cast<int>(gemm.k), gemm.prologue.amax_limit,
                    gemm.prologue.power_of_two};
  params_.activation_scale =
      by_block(tile_.transposed ? gemm.b_scale : gemm.a_scale, params_.scale_blocks, true);
  const bool is_linear = params_.weight_block_rows == 1 && !is_gated(epilogue.activation);
  params_.weight_scale = by_block(tile_.transposed ? gemm.a_scale : gemm.b_scale, params_.scale_blocks,
                                  !params_.weight_scale_by_row || is_linear);
  params_.usual_block_scales = params_.activation_scale.is_simple && !params_.weight_scale_by_row &&
                               (params_.weight_scale.is_simple || !params_.weight_scale.values.type);
  params_.sparse_scale = tile_.sparse() && !gemm.b_scale.by_row() ? gemm.b_scale.values : Matrix{};
  params_.d_scale = epilogue.d_scale.values;
  params_.d_meta = epilogue.d_meta;
  params_.d_factor = epilogue.d_factor.type ? static_cast<const float*>(epilogue.d_factor.data) : nullptr;

  Status status;
  const auto follow = [&](const void*& mapped, const Matrix& matrix, auto&& map_again) {
    if (!status.ok() || mapped == matrix.data) return;
    status = map_again();
    mapped = status.ok() ? matrix.data : nullptr;
  };
  const Cluster& cluster = params_.plan.cluster;
  follow(a_, gemm.a, [&] {
    return map_operand(gemm, gemm.a, params_.a, {gemm.k, 1, kSwizzleBytes}, tile_.m, cluster.n,
                       params_.a_maps);
  });
  follow(b_, gemm.b, [&] {
    const Dimension cols{gemm.stored_cols(gemm.b_meta), 1, tile_.b_box_bytes()};
    return map_operand(gemm, gemm.b, params_.b, cols, params_.plan.tile_n, cluster.m, params_.b_maps);
  });
  if (tile_.sparse()) follow(meta_, gemm.b_meta, [&] { return map_meta(gemm, tile_, params_.meta_map); });
  if (params_.d_mapped) follow(d_, gemm.d, [&] { return map_patches(gemm, tile_, gemm.d, params_.d_map); });
  if (tile_.buffered() && epilogue.residual.type) {
    follow(residual_, epilogue.residual,
           [&] { return map_patches(gemm, tile_, epilogue.residual, params_.residual_map); });
  }
  return status;
}

}  // namespace fp8mm::cuda::sm90

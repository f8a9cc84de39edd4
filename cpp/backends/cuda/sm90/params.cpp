#include "backends/cuda/sm90/params.hpp"

#include "backends/cuda/driver.hpp"
#include "backends/cuda/tma.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

struct Extent {
  int64_t cols, rows, batch = 1;
};

// Elements are opaque, of `bytes` each. Loads past an edge give zeros, and stores past it are dropped.
Status map(const Matrix& matrix, int bytes, Extent shape, Extent box, CUtensorMapSwizzle swizzle,
           CUtensorMap& result) {
  const CUtensorMapDataType type = bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                   : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  // A dimension of size 1 has stride 0, which TMA doesn't take.
  const auto stride = [&](int64_t elements) -> cuuint64_t {
    return elements ? elements * bytes_of(matrix.type) : round_up(shape.cols * bytes, kTmaAlignment);
  };
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(shape.cols), static_cast<cuuint64_t>(shape.rows),
                              static_cast<cuuint64_t>(matrix.batch_stride ? shape.batch : 1)};
  const cuuint64_t strides[] = {stride(matrix.row_stride), stride(matrix.batch_stride)};
  const cuuint32_t box_sizes[] = {static_cast<cuuint32_t>(box.cols), static_cast<cuuint32_t>(box.rows), 1};
  const cuuint32_t steps[] = {1, 1, 1};
  return check(
      driver().encode_tensor_map(&result, type, 3, matrix.data, sizes, strides, box_sizes, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a matrix to TMA");
}

// The `sharers` blocks that need the same tile each load a part of it for all.
Status map_operand(const Matrix& matrix, Extent shape, Extent tile, int sharers, bool grouped,
                   Operand& operand, OperandMaps& maps) {
  const auto swizzle = tile.cols == kSwizzleBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
  operand.rows = static_cast<int>(shape.rows);
  operand.has_tail = !grouped && shape.rows % tile.rows != 0;
  operand.batched = matrix.batch_stride != 0;
  Status status;
  if (grouped || shape.rows >= tile.rows)
    status = map(matrix, 1, shape, {tile.cols, tile.rows / sharers}, swizzle, maps.whole);
  if (!status.ok() || !operand.has_tail) return status;
  return map(matrix, 1, shape, {tile.cols, shape.rows % tile.rows}, swizzle, maps.tail);
}

// A box is one strip's rows for one stage. Rows are adjacent, so each slice of it is one long run.
Status map_meta(const Gemm& gemm, const Tile& tile, CUtensorMap& result) {
  constexpr int kBytes = 8, kPerRow = kMetaBytes / kBytes;
  const Matrix runs{gemm.b_meta.data, FP8MM_UINT8, gemm.b_meta.batch_stride, 1};
  return map(runs, kBytes, {round_up(gemm.n, FP8MM_SPARSE_PADDING) * kPerRow, divide_up(gemm.k, kMetaCols)},
             {kMmaN * kPerRow, tile.slices()}, CU_TENSOR_MAP_SWIZZLE_NONE, result);
}

Status map_output(const Gemm& gemm, const Tile& tile, Params& params) {
  const Extent shape =
      tile.transposed ? Extent{gemm.m, gemm.n, gemm.batch} : Extent{gemm.n, gemm.m, gemm.batch};
  const int bytes = bytes_of(gemm.d.type);
  params.d = gemm.d;
  // TMA stores whole 16-byte units, so a row must end on one.
  params.d_mapped =
      tile.staged() && fits_tma(gemm.d, shape.rows, shape.cols) && shape.cols * bytes % kTmaAlignment == 0;
  if (!params.d_mapped) return {};
  return map(gemm.d, bytes, shape, {kSwizzleBytes / bytes, tile.chunk_rows()}, CU_TENSOR_MAP_SWIZZLE_128B,
             params.d_map);
}

void set_scales(const Gemm& gemm, const Tile& tile, Params& params) {
  const auto by_row = [&](const Scale& scale) {
    const Matrix& values = scale.values;
    return Vector{tile.kind == Kind::kBlock ? nullptr : values.data, values.type, 1.0f, values.row_stride,
                  values.batch_stride};
  };
  const auto by_block = [](const Scale& scale) {
    Matrix values = scale.values;
    if (scale.block_cols == FP8MM_WHOLE) values.col_stride = 0;
    return values;
  };
  params.a_scale = by_row(gemm.a_scale);
  params.b_scale = by_row(gemm.b_scale);
  params.bias = {gemm.epilogue.bias.type ? gemm.epilogue.bias.data : nullptr, gemm.epilogue.bias.type, 0.0f,
                 gemm.epilogue.bias.col_stride, gemm.epilogue.bias.batch_stride};
  params.activation_scale = by_block(tile.transposed ? gemm.b_scale : gemm.a_scale);
  params.weight_scale = by_block(tile.transposed ? gemm.a_scale : gemm.b_scale);
  params.slices = static_cast<int>(divide_up(gemm.k, kSliceK));
}

}  // namespace

Status make_params(const Gemm& gemm, const Tile& tile, const Plan& plan, Params& params) {
  params.plan = plan;
  params.group_sizes = gemm.routing.sizes;
  set_scales(gemm, tile, params);
  Status status = map_operand(gemm.a, {gemm.k, gemm.m, gemm.batch}, {kSliceK, tile.m}, plan.cluster.n,
                              gemm.grouped() && !tile.transposed, params.a, params.a_maps);
  if (status.ok()) {
    status =
        map_operand(gemm.b, {gemm.stored_cols(gemm.b_meta), gemm.n, gemm.batch}, {tile.b_box_bytes(), tile.n},
                    plan.cluster.m, gemm.grouped() && tile.transposed, params.b, params.b_maps);
  }
  if (status.ok() && tile.sparse()) status = map_meta(gemm, tile, params.meta_map);
  return status.ok() ? map_output(gemm, tile, params) : status;
}

}  // namespace fp8mm::cuda::sm90

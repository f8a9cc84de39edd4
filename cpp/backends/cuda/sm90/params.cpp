#include "backends/cuda/sm90/params.hpp"

#include "backends/cuda/driver.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

constexpr int kTmaAlignment = 16;
constexpr int64_t kTmaStrideLimit = int64_t{1} << 40;

CUtensorMapDataType unsigned_type(int bytes) {
  if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

// Boxes are one swizzled row wide. Loads past an edge give zeros, and stores past it are dropped.
Status map_rows(const Matrix& matrix, int64_t rows, int64_t cols, int box_rows, CUtensorMap& map) {
  const int bytes = bytes_of(matrix.type);
  const int64_t stride = rows > 1 ? matrix.row_stride * bytes : round_up(cols * bytes, kTmaAlignment);
  const cuuint64_t shape[] = {static_cast<cuuint64_t>(cols), static_cast<cuuint64_t>(rows)};
  const cuuint64_t strides[] = {static_cast<cuuint64_t>(stride)};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(kSwizzleBytes / bytes),
                            static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  return check(
      driver().encode_tensor_map(&map, unsigned_type(bytes), 2, matrix.data, shape, strides, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describing a matrix to TMA");
}

}  // namespace

bool fits_tma(const Matrix& matrix, int64_t rows, int64_t cols) {
  if (matrix.col_stride != 1 || reinterpret_cast<uintptr_t>(matrix.data) % kTmaAlignment != 0) return false;
  const int bytes = bytes_of(matrix.type);
  return rows == 1 || (matrix.row_stride >= cols && matrix.row_stride < kTmaStrideLimit / bytes &&
                       matrix.row_stride * bytes % kTmaAlignment == 0);
}

Status make_params(const Gemm& gemm, const Tile& tile, const Plan& plan, Params& params) {
  params.plan = plan;
  params.m = static_cast<int>(gemm.m);
  params.n = static_cast<int>(gemm.n);
  params.a_scale = gemm.a_scale;
  params.b_scale = gemm.b_scale;
  params.bias = gemm.bias;
  params.d = gemm.d;
  // TMA stores whole 16-byte units, so a row must end on one.
  params.d_mapped = tile.staged() && fits_tma(gemm.d, gemm.m, gemm.n) &&
                    gemm.n * bytes_of(gemm.d.type) % kTmaAlignment == 0;

  // Blocks that need the same tile of an operand each load a slice of it for all.
  Status status = map_rows(gemm.a, gemm.m, gemm.k, plan.a_rows / plan.cluster.n, params.a_map);
  if (status.ok()) status = map_rows(gemm.b, gemm.n, gemm.k, tile.n / plan.cluster.m, params.b_map);
  if (status.ok() && params.d_mapped)
    status = map_rows(gemm.d, gemm.m, gemm.n, tile.chunk_rows(), params.d_map);
  return status;
}

}  // namespace fp8mm::cuda::sm90

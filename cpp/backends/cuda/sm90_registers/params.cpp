#include "backends/cuda/sm90_registers/params.hpp"

#include "backends/cuda/driver.hpp"
#include "backends/cuda/tma.hpp"

namespace fp8mm::cuda::sm90_registers {
namespace {

// A batch of matrices as `lines` contiguous runs of `length` elements, `stride` apart. A box is one swizzled
// row from each of `box_lines` of them. Loads past an edge give zeros.
Status map(const Matrix& matrix, int64_t batch, int64_t lines, int64_t length, int64_t stride, int box_lines,
           int box_bytes, CUtensorMap& result) {
  const int bytes = bytes_of(matrix.type);
  // A dimension of size 1 has stride 0, which TMA doesn't take.
  const auto in_bytes = [&](int64_t step) -> cuuint64_t { return step ? step * bytes : kTmaAlignment; };
  const cuuint64_t sizes[] = {cuuint64_t(length), cuuint64_t(lines),
                              cuuint64_t(matrix.batch_stride ? batch : 1)};
  const cuuint64_t strides[] = {in_bytes(lines > 1 ? stride : 0), in_bytes(matrix.batch_stride)};
  const cuuint32_t box[] = {cuuint32_t(box_bytes / bytes), cuuint32_t(box_lines), 1}, steps[] = {1, 1, 1};
  return check(driver().encode_tensor_map(
                   &result, bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
                   matrix.data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   box_bytes == kSwizzleBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "describing a matrix to TMA");
}

Status map_weights(const Gemm& gemm, const Tile& tile, const Plan& plan, CUtensorMap& result) {
  const Matrix& b = gemm.b;
  if (is_unaligned(plan.layout)) return {};
  if (plan.layout == Layout::kColumnMajor)
    return map(b, gemm.batch, gemm.k, gemm.n, b.col_stride, tile.k(), tile.n >> plan.gated, result);
  return map(b, gemm.batch, gemm.n, gemm.k, b.row_stride, tile.n >> (plan.gated || plan.folded), tile.k(),
             result);
}

}  // namespace

Status bind(const Gemm& gemm, const Tile& tile, Params& params) {
  Status status;
  if (gemm.a.data != params.gemm.a.data)
    status = map(gemm.a, gemm.batch, gemm.m, gemm.k, gemm.a.row_stride,
                 params.plan.a_box_rows >> params.plan.paired, kSwizzleBytes, params.a_map);
  if (status.ok() && gemm.b.data != params.gemm.b.data)
    status = map_weights(gemm, tile, params.plan, params.b_map);
  params.gemm = status.ok() ? gemm : Gemm{};
  return status;
}

}  // namespace fp8mm::cuda::sm90_registers

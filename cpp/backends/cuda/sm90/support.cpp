#include "backends/cuda/sm90/support.hpp"

#include <utility>

#include "backends/cuda/formats.hpp"
#include "backends/cuda/sm90/params.hpp"
#include "backends/cuda/tma.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

// Coordinates are 32-bit, a cluster can hang over an edge, and a row of metadata counts twice.
constexpr int64_t kLargestDimension = int64_t{1} << 29;

bool has_blocks_of(const Scale& scale, int rows) {
  return (scale.block_rows == rows || scale.values.row_stride == 0) &&
         (scale.block_cols == kSliceK || scale.block_cols == FP8MM_WHOLE);
}

const char* refuse_kind(const Gemm& gemm, const Tile& tile) {
  if (tile.kind == Kind::kDense) return nullptr;
  if (tile.sparse()) {
    const Matrix& meta = tile.transposed ? gemm.a_meta : gemm.b_meta;
    const bool whole = meta.row_stride == kMetaBytes && fits_tma(meta, FP8MM_SPARSE_PADDING, kMetaBytes);
    return whole ? nullptr : "the metadata's rows are not adjacent and 16-byte aligned";
  }
  if (has_blocks_of(gemm.a_scale, 1) && has_blocks_of(gemm.b_scale, kSliceK)) return nullptr;
  return "the blocks are not 1x128 for a and 128x128 for b";
}

}  // namespace

const char* refuse(const Gemm& gemm, const Tile& tile) {
  if (const char* refusal = refuse_kind(gemm, tile)) return refusal;
  if (const char* refusal = refuse_formats(gemm, tile.a_format)) return refusal;
  if (std::max({gemm.m, gemm.n, gemm.k}) > kLargestDimension) return "a dimension is over 2^29";
  if (gemm.grouped() && gemm.batch > kMaxGroups) return "there are over 1023 groups";
  return nullptr;
}

Gemm oriented(Gemm gemm, const Tile& tile) {
  if (tile.transposed) {
    std::swap(gemm.m, gemm.n);
    std::swap(gemm.a, gemm.b);
    std::swap(gemm.a_scale, gemm.b_scale);
    std::swap(gemm.a_meta, gemm.b_meta);
  }
  return gemm;
}

}  // namespace fp8mm::cuda::sm90

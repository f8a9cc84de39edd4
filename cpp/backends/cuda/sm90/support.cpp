#include "backends/cuda/sm90/support.hpp"

#include <utility>

#include "backends/cuda/tma.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

// Coordinates are 32-bit, a cluster can hang over an edge, and a row of metadata counts twice.
constexpr int64_t kLargestDimension = int64_t{1} << 29;

bool changes_with_blocks_of_k(const Scale& scale) {
  return scale.block_cols == kScaleBlockK || scale.block_cols == FP8MM_WHOLE;
}

const char* refuse_formats(const Gemm& gemm, const Tile& tile) {
  if (gemm.k == 0) return "k is 0";
  const auto takes = [&](fp8mm_type type) {
    return type == FP8MM_E4M3 || (tile.takes_e5m2 && type == FP8MM_E5M2);
  };
  if (!takes(gemm.prologue.format ? gemm.prologue.format : gemm.a.type))
    return tile.takes_e5m2 ? "a is neither e4m3 nor e5m2" : "a is not e4m3";
  if (!takes(gemm.b.type)) return tile.takes_e5m2 ? "b is neither e4m3 nor e5m2" : "b is not e4m3";
  return nullptr;
}

const char* refuse_prologue(const Gemm& gemm) {
  const Prologue& prologue = gemm.prologue;
  if (!prologue.present()) return nullptr;
  if (gemm.m > 1 || gemm.batch > 1 || gemm.routing.sizes.type) return "it quantises only a single row";
  if (bytes_of(gemm.a.type) != 2 || prologue.activation || gemm.a_scale.values.type)
    return "it quantises only 16-bit floats, with no activation or fixed scale";
  const bool whole = gemm.k * 2 % kCopyBytes == 0 &&
                     (!prologue.norm.weight.type || fits_tma(prologue.norm.weight, 1, gemm.k));
  return whole ? nullptr : "it quantises only whole, aligned 16 bytes";
}

const char* refuse_routing(const Gemm& gemm) {
  const Routing& routing = gemm.routing;
  if (routing.sizes.type && gemm.batch > kMaxGroups) return "there are over 1024 groups";
  if (routing.masked && gemm.m * gemm.batch > kLargestDimension) return "the groups have over 2^29 rows";
  if (!routing.a_rows.type) return nullptr;
  if (!gemm.grouped() || routing.a_rows.col_stride != 1) return "it gathers rows only for consecutive groups";
  const bool fits =
      gemm.k % kCopyBytes == 0 && routing.a_height <= UINT32_MAX / std::max(gemm.a.row_stride, gemm.k);
  return fits ? nullptr : "it gathers only whole 16 bytes, from the first 4 GB";
}

const char* refuse_block_scales(const Gemm& gemm, const Tile& tile) {
  // A row-scaled problem is taken only for an FP8 result, which no other kernel writes from accurate sums.
  if (gemm.row_scaled() && !gemm.quantizes_d()) return "it is for block scales";
  if (!changes_with_blocks_of_k(gemm.a_scale) || !changes_with_blocks_of_k(gemm.b_scale))
    return "the blocks are not 128 columns wide";
  if (gemm.a_scale.block_rows != 1) return "a's blocks are not single rows";
  if (tile.transposed && !has_whole_segments(gemm, gemm.b_scale, gemm.n, tile))
    return "its tile would cut b's blocks too finely";
  return nullptr;
}

const char* refuse_metadata(const Matrix& meta) {
  const bool whole = meta.row_stride == kMetaBytes && fits_tma(meta, FP8MM_SPARSE_PADDING, kMetaBytes);
  return whole ? nullptr : "the metadata's rows are not adjacent and 16-byte aligned";
}

const char* refuse_saturation(const Gemm& gemm, const Tile& tile) {
  if (format_of(gemm.d.type).fnuz) return "it rounds its result only to e4m3 or e5m2";
  if (is_gated(gemm.epilogue.activation) || gemm.epilogue.residual.type)
    return "it rounds its result to FP8 only without a gate or a residual";
  return !tile.buffered() || can_store(gemm.d, gemm.m, gemm.n) ? nullptr
                                                               : "it writes FP8 only in whole 16 bytes";
}

const char* refuse_epilogue(const Gemm& gemm, const Tile& tile) {
  const Matrix& residual = gemm.epilogue.residual;
  if (is_gated(gemm.epilogue.activation) && gemm.d_cols() % kGateRows != 0)
    return "under a gate, it needs a multiple of 8 columns";
  if (gemm.epilogue.d_meta.type) {
    const bool whole = !is_gated(gemm.epilogue.activation) && gemm.n % kFragmentRows == 0;
    return whole ? nullptr : "it writes 2:4 only without a gate, and for a multiple of 8 columns";
  }
  if (is_fp8(gemm.d.type) && !gemm.quantizes_d()) return refuse_saturation(gemm, tile);
  if (gemm.quantizes_d()) {
    if (residual.type || !can_store(gemm.d, gemm.m, gemm.d_cols()))
      return "it writes FP8 only in whole 16 bytes";
    const bool whole_blocks = !is_gated(gemm.epilogue.activation) || tile.m % (2 * kScaleBlockK) == 0;
    return whole_blocks ? nullptr : "under a gate, its tile is too narrow for a block of 128 results";
  }
  if (residual.type && tile.buffered() &&
      (residual.type != gemm.d.type || !fits_tma(residual, gemm.m, gemm.d_cols())))
    return "the residual doesn't have the result's type, in contiguous and 16-byte aligned rows";
  // A single row of any length fits TMA. A 2:4 a has no narrow tile that would fuse the residual for several
  // such rows, so with batch_invariant a pass must finish the single one too.
  if (residual.type && gemm.batch_invariant && gemm.a_meta.type &&
      gemm.d_cols() * bytes_of(residual.type) % kTmaAlignment != 0)
    return "batch_invariant needs rows of the residual that are a multiple of 16 bytes long";
  return nullptr;
}

}  // namespace

bool can_store(const Matrix& d, int64_t rows, int64_t cols) {
  return fits_tma(d, rows, cols) && cols * bytes_of(d.type) % kTmaAlignment == 0;
}

bool has_whole_segments(const Gemm& gemm, const Scale& weight_scale, int64_t weight_rows, const Tile& tile) {
  if (weight_scale.by_row() || weight_scale.values.row_stride == 0) return true;
  if (!is_gated(gemm.epilogue.activation)) return weight_scale.block_rows % tile.segment_rows() == 0;
  return std::gcd<int64_t>(weight_scale.block_rows, weight_rows / 2) % (tile.segment_rows() / 2) == 0;
}

const char* refuse(const Gemm& gemm, const Tile& tile) {
  const char* refusal = tile.sparse()         ? refuse_metadata(tile.transposed ? gemm.a_meta : gemm.b_meta)
                        : tile.block_scales() ? refuse_block_scales(gemm, tile)
                                              : nullptr;
  if (refusal || (refusal = refuse_formats(gemm, tile)) || (refusal = refuse_prologue(gemm)) ||
      (refusal = refuse_routing(gemm)))
    return refusal;
  if (std::max({gemm.m, gemm.n, gemm.k}) > kLargestDimension) return "a dimension is over 2^29";
  return refuse_epilogue(gemm, tile);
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

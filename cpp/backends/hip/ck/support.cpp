#include "backends/hip/ck/support.hpp"

#include "backends/gpu/rounds.hpp"

namespace fp8mm::hip::xdl {
namespace {

// CK's offsets are 32-bit and signed. They reach over a tile's rows, and a few steps past k.
constexpr int64_t kLargestReach = int64_t{1} << 30;

// The order in which CK adds a row's products depends on the tile's k, and on nothing else.
constexpr int kInvariantK = 128;

const char* refuse_formats(const Gemm& gemm, fp8mm_type native) {
  if (gemm.a.type == native && gemm.b.type == native) return nullptr;
  if (native == FP8MM_E4M3) {
    if (gemm.b.type == FP8MM_E4M3FNUZ) return "b is e4m3fnuz, and this GPU multiplies e4m3";
    return gemm.b.type == native ? "a is not e4m3" : "b is not e4m3";
  }
  if (gemm.b.type == FP8MM_E4M3) {
    return "b is e4m3, and this GPU multiplies e4m3fnuz; Quantized.to converts weights once, exactly";
  }
  return gemm.b.type == native ? "a is not e4m3fnuz" : "b is not e4m3fnuz";
}

bool is_within_reach(int64_t stride, int64_t rows, int64_t k) {
  return stride >= 0 && k <= kLargestReach && stride <= (kLargestReach - k) / rows;
}

}  // namespace

fp8mm_type native_format(const Device& device) {
  if (device.architecture == "gfx942") return FP8MM_E4M3FNUZ;
  return device.architecture == "gfx950" ? FP8MM_E4M3 : 0;
}

bool can_read(const Matrix& operand, int64_t k, const Tile& tile) {
  return gpu::has_aligned_rows(operand) && is_within_reach(operand.row_stride, std::max(tile.m, tile.n), k);
}

const char* refuse(const Gemm& gemm, const Device& device, const Tile& tile) {
  if (const char* refusal = refuse_formats(gemm, native_format(device))) return refusal;
  for (const int32_t width : {gemm.a_scale.block_cols, gemm.b_scale.block_cols}) {
    if (width != kScaleCols && width != FP8MM_WHOLE) return "a scale's blocks are not 128 columns wide";
  }
  if (gemm.k == 0) return "k is 0";
  if (gemm.k % kPacket) return "k is not a multiple of 16";
  const int64_t a_rows = std::max<int64_t>(tile.m, gemm.routing.a_rows.type ? gemm.routing.a_height : 0);
  const int64_t b_rows = tile.n + (is_gated(gemm.epilogue.activation) ? gemm.n / 2 : 0);
  if (!is_within_reach(gemm.a.row_stride, a_rows, gemm.k) ||
      !is_within_reach(gemm.b.row_stride, b_rows, gemm.k))
    return "the rows of a tile span over 1 GiB";
  if (gpu::count_tiles(gemm, tile.m, tile.n) > INT32_MAX) return "there are over 2^31 tiles";
  if (gemm.batch_invariant && tile.k != kInvariantK) return "batch_invariant needs a tile whose k is 128";
  return nullptr;
}

}  // namespace fp8mm::hip::xdl

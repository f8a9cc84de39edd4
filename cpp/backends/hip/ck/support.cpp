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

bool has_aligned_rows(const Matrix& operand) {
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(operand.data));
  return operand.col_stride == 1 && (address | operand.row_stride | operand.batch_stride) % kPacket == 0;
}

bool is_within_reach(int64_t stride, int rows, int64_t k) {
  return stride >= 0 && k <= kLargestReach && stride <= (kLargestReach - k) / rows;
}

}  // namespace

fp8mm_type native_format(const Device& device) {
  if (device.architecture == "gfx942") return FP8MM_E4M3FNUZ;
  return device.architecture == "gfx950" ? FP8MM_E4M3 : 0;
}

bool can_read(const Matrix& operand, int64_t k, const Tile& tile) {
  return has_aligned_rows(operand) && is_within_reach(operand.row_stride, std::max(tile.m, tile.n), k);
}

const char* refuse(const Gemm& gemm, const Device& device, const Tile& tile) {
  if (const char* refusal = refuse_formats(gemm, native_format(device))) return refusal;
  if (gemm.k == 0) return "k is 0";
  if (gemm.k % kPacket) return "k is not a multiple of 16";
  if (!can_read(gemm.a, gemm.k, tile) || !can_read(gemm.b, gemm.k, tile))
    return "the rows of a tile span over 1 GiB";
  if (gpu::count_tiles(gemm, tile.m, tile.n) > INT32_MAX) return "there are over 2^31 tiles";
  if (gemm.batch_invariant && tile.k != kInvariantK) return "batch_invariant needs a tile whose k is 128";
  return nullptr;
}

}  // namespace fp8mm::hip::xdl

// AMX with bfloat16: Sapphire Rapids and later. Four tile registers hold 32 x 32 sums, two hold 32 rows of b
// and two hold 32 rows of a. The packed layouts are what the instruction wants with its operands swapped: b
// as it lies on the left, and a, transposed in pairs, on the right.
#include "backends/cpu/isa/vbmi.hpp"
#include "backends/cpu/simd/packed.hpp"

namespace fp8mm::cpu {
namespace {

constexpr int kSide = 16;  // A tile register is a square of this many 32-bit lanes.
constexpr int kRowBytes = kSide * sizeof(float);
using Packing = Packed<Bfloat16Pairs, 2, 2 * kSide, 512>;

struct alignas(64) TileConfig {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

constexpr TileConfig kConfig = [] {
  TileConfig config{};
  config.palette = 1;
  for (int tile = 0; tile < 8; ++tile) config.row_bytes[tile] = kRowBytes, config.rows[tile] = kSide;
  return config;
}();

void enter() { _tile_loadconfig(&kConfig); }
void leave() { _tile_release(); }

// Registers 0 to 3 are the sums, 4 and 5 are b, and 6 and 7 are a. The intrinsics take only literals.
template <bool kBothHalves>
FP8MM_INLINE void multiply_halves(const Tile& tile) {
  const int64_t depth = tile.depth / Bfloat16Pairs::kCodesPerLane;
  const float* a = static_cast<const float*>(tile.a);
  const float* b = static_cast<const float*>(tile.packed_b);
  const int parts = tile.parts;
  const int64_t part_lanes = tile.part_bytes / sizeof(float);
  constexpr int64_t kPitchBytes = Packing::kPitch * sizeof(float);
  const int64_t sums_bytes = tile.sums_stride * sizeof(float);
  float* const upper = tile.sums;
  float* const lower = upper + kSide * tile.sums_stride;

  _tile_loadd(0, upper, sums_bytes);
  _tile_loadd(1, lower, sums_bytes);
  if constexpr (kBothHalves) {
    _tile_loadd(2, upper + kSide, sums_bytes);
    _tile_loadd(3, lower + kSide, sums_bytes);
  }
  for (int64_t k = 0; k < depth; k += kSide) {
    // a passes through L1 with the hint not to stay, which leaves the cache to b.
    _tile_stream_loadd(6, a + k * kSide, kRowBytes);
    _tile_loadd(4, b + k, kPitchBytes);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(5, b + kSide * Packing::kPitch + k, kPitchBytes);
    _tile_dpbf16ps(1, 5, 6);
    if constexpr (kBothHalves) {
      _tile_stream_loadd(7, a + (depth + k) * kSide, kRowBytes);
      _tile_dpbf16ps(2, 4, 7);
      _tile_dpbf16ps(3, 5, 7);
    }
    // The later parts of a meet b while it is still in its registers.
    for (int part = 1; part < parts; ++part) {
      const float* const rest = a + part * part_lanes + k * kSide;
      _tile_stream_loadd(6, rest, kRowBytes);
      _tile_dpbf16ps(0, 4, 6);
      _tile_dpbf16ps(1, 5, 6);
      if constexpr (kBothHalves) {
        _tile_stream_loadd(7, rest + depth * kSide, kRowBytes);
        _tile_dpbf16ps(2, 4, 7);
        _tile_dpbf16ps(3, 5, 7);
      }
    }
  }
  _tile_stored(0, upper, sums_bytes);
  _tile_stored(1, lower, sums_bytes);
  if constexpr (kBothHalves) {
    _tile_stored(2, upper + kSide, sums_bytes);
    _tile_stored(3, lower + kSide, sums_bytes);
  }
}

void multiply(const Tile& tile) {
  // GCC's tile intrinsics don't tell it that they touch memory.
  asm volatile("" ::: "memory");
  tile.rows > kSide ? multiply_halves<true>(tile) : multiply_halves<false>(tile);
  asm volatile("" ::: "memory");
}

}  // namespace

// These rates were measured on Emerald Rapids.
constinit const GemmKernel kAmxPacked = [] {
  GemmKernel kernel = Packing::kernel("amx_packed", 512, {500, 11, 14}, multiply);
  kernel.enter = enter;
  kernel.leave = leave;
  kernel.adds_parts = true;
  return kernel;
}();

}  // namespace fp8mm::cpu

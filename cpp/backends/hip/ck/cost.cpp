// The time is that of the busiest compute unit, or of reading and writing memory once if that is longer.
// The rates are nominal and the latencies are guesses. None is fitted to a measurement: they only have to
// rank the tiles, and `fp8mm tune` overrides them.
#include "backends/hip/ck/cost.hpp"

#include <algorithm>

#include "backends/gpu/rates.hpp"
#include "backends/gpu/rounds.hpp"
#include "backends/hip/ck/parts.hpp"

namespace fp8mm::hip::xdl {
namespace {

constexpr double kClocksPerUs = 2000;
constexpr double kLaunchUs = 4;

// The rates of one compute unit, per clock.
constexpr double kProductsPerClock = 2048;  // On gfx942; gfx950 doubles it.
constexpr double kLoadBytesPerClock = 32;   // Half of L2's peak.
constexpr double kStoreBytesPerClock = 32;

constexpr double kStepClocks = 200;   // The barriers of a step of k.
constexpr double kTileClocks = 3000;  // Filling the pipeline, and draining it.
constexpr double kScaledSumsPerClock = 32;
constexpr int kFewestSteps = 3;  // A shorter k is padded.

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, int split) {
  const double rows = std::min<int64_t>(gemm.m, tile.m), cols = std::min<int64_t>(gemm.n, tile.n);
  const double d_bytes = bytes_of(gemm.d.type);
  const double rate = device.architecture == "gfx942" ? kProductsPerClock : 2 * kProductsPerClock;
  const double step = std::max(tile.m * tile.n * tile.k / rate, (rows + cols) * tile.k / kLoadBytesPerClock);
  const double steps = std::max<int64_t>(divide_up(gemm.k, tile.k * split), kFewestSteps);
  const double scaling = tile.has_block_scales() ? tile.m * tile.n / kScaledSumsPerClock : 0;
  const double clocks =
      kTileClocks + steps * (step + scaling + kStepClocks) + rows * cols * d_bytes / kStoreBytesPerClock;

  const double rounds = gpu::count_rounds(gpu::count_tiles(gemm, tile.m, tile.n) * split, gemm, device);
  const double busiest = rounds * clocks / kClocksPerUs;
  const double memory = gpu::memory_microseconds(gemm, device);
  // Computing and memory traffic never overlap fully. Counting a share of the shorter time also ranks the
  // tiles that memory bounds.
  constexpr double kExposed = 0.25;
  const double adding = split > 1 ? kLaunchUs / 2 + 2 * bytes_of_parts(gemm, split) / device.bytes_per_us : 0;
  return kLaunchUs + adding + std::max(busiest, memory) + kExposed * std::min(busiest, memory);
}

}  // namespace fp8mm::hip::xdl

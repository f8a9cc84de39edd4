// A launch is a fixed cost, a mainloop that the tightest of four limits sets, an epilogue for each tile, and
// perhaps a second kernel that adds the parts of k. The constants are one fit to timings of the Ampere
// kernels on an H100.
#include "backends/cuda/sm80/cost.hpp"

#include <cmath>

#include "backends/cuda/blend.hpp"
#include "backends/cuda/families.hpp"
#include "backends/gpu/rates.hpp"
#include "backends/gpu/rounds.hpp"
#include "backends/gpu/split_k.hpp"

namespace fp8mm::cuda::sm80 {
namespace {

// Times are in microseconds, and those of the mainloop are for one multiprocessor.
constexpr double kLaunch = 2.40;
constexpr double kBlend = 6.11;  // The norm that joins the limits.
constexpr double kWidenedCode = 1.11e-5, kCopiedByte = 1.81e-6;
// The share of a stage's reading time for which a warp waits, when no other warp multiplies meanwhile.
constexpr double kLoneWarp = 0.726;
constexpr double kLoadLatency = 0.977, kMemoryShare = 0.844;
constexpr double kEpilogue = 1.56, kPerValue = 4.89e-5;
constexpr double kCombine = 1.12, kCombinePasses = 1.68;
// kStage is what a block spends on a stage besides its data, which only other blocks can hide. A kernel that
// can apply block scales adds kScaledStage. These two were fitted with the other constants held.
constexpr double kStage = 0.228, kScaledStage = 0.287;

// These never limit an H100, so they are nominal: a read of shared memory, and the cache's rate over
// memory's.
constexpr double kReadCode = 3.5e-6, kCacheGain = 3;
constexpr double kScaledSum = 1.3e-5;  // This too is nominal: three instructions.
constexpr int kSchedulers = 4, kReservedSharedBytes = 1024;

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, int split) {
  // The narrowest tiles use few registers, whatever their bound allows.
  const int most_resident =
      tile.warp_m() * tile.warp_n() <= 16 * 32 ? 16 / tile.warps() : tile.resident_blocks();
  const int resident = std::clamp((device.shared_bytes + kReservedSharedBytes) /
                                      (tile.shared_bytes(scales_vary_along_k(gemm)) + kReservedSharedBytes),
                                  1, gemm.max_sms ? 1 : most_resident);
  const int64_t blocks = count_tiles(gemm, tile.m, tile.n) * split;
  const double rounds = count_rounds(blocks, gemm, device);
  const double waves = std::ceil(rounds / resident);
  const double stages = divide_up(divide_up(gemm.k, tile.k), split);

  const bool widens = tile.generation == Generation::kAmpere || emulates_fp8_mma(device);
  const double multiplying = tile.m * tile.n * tile.k * product_microseconds(device) / (widens ? 1 : 2);
  const double codes_read =
      ((tile.weight_only() ? 0 : tile.m * tile.warps_n) + tile.n * tile.warps_m) * tile.k;
  const double scaled_sums = scales_vary_along_k(gemm)
                                 ? tile.m * tile.n * std::max<double>(tile.warps_k, 1.0 * tile.k / kScaleCols)
                                 : 0;
  const double reading = (widens ? kWidenedCode : kReadCode) * codes_read + kScaledSum * scaled_sums +
                         kCopiedByte * tile.stage_bytes();
  const double rows = std::min<int64_t>(gemm.m, tile.m);
  const double waiting =
      kLoneWarp * reading * kSchedulers / tile.warps() + kStage + tile.block_scales * kScaledStage;
  const double mainloop = blend(
      {stages * (rounds * (multiplying + reading) + waves * waiting),
       waves * stages * kLoadLatency / (tile.stages - 1), memory_microseconds(gemm, device) / kMemoryShare,
       blocks * stages * (rows + tile.n) * tile.k / (kCacheGain * device.bytes_per_us)},
      kBlend);

  const double values = rows * tile.n * tile.warps_k;
  return kLaunch + mainloop + waves * kEpilogue + rounds * values * kPerValue +
         (split > 1) * (kCombine + kCombinePasses * bytes_of_parts(gemm, split) / device.bytes_per_us);
}

}  // namespace fp8mm::cuda::sm80

// A launch is a fixed cost, a mainloop that the tightest of four limits sets, an epilogue for each tile, and
// perhaps a second kernel that adds the parts of k. benchmarks/costs/fit.py fits the constants to timings of
// the Ampere kernels on Hopper.
#include "backends/cuda/sm80/cost.hpp"

#include <cmath>

#include "backends/cuda/blend.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/sm80/parts.hpp"
#include "backends/gpu/rates.hpp"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::cuda::sm80 {
namespace {

// Times are in microseconds, and those of the mainloop are for one multiprocessor.
constexpr double kLaunch = 1.87;
constexpr double kBlend = 7.13;  // The norm that joins the limits.
constexpr double kWidenedCode = 6.7e-06, kBFloat16Code = 7.72e-06, kScaledSum = 4.22e-06;
constexpr double kReadByte = 1.12e-06, kCopiedByte = 2.34e-07;
// What a warp spends on a stage besides its data, and on copying block scales.
constexpr double kStage = 0.00867, kScaledStage = 0.0143;
// Only other blocks can hide the wait at each barrier. With few warps, part of their work is exposed too.
constexpr double kBarrier = 0.00204, kLoneWarp = 1.24;
constexpr double kMemoryShare = 0.829, kCacheGain = 2.43;
constexpr double kEpilogue = 1.48, kPerValue = 0.000113, kFinishing = 0.00017;
constexpr double kCombine = 1.7, kCombinePasses = 1.42;

// On Hopper the widening hides the latency of memory, so this is nominal, and its type keeps it out of the
// fit.
constexpr float kLoadLatency = 0.9f;
constexpr int kSchedulers = 4, kReservedSharedBytes = 1024;

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, int split) {
  const bool varying = scales_vary_along_k(gemm);
  const int resident = std::clamp(
      (device.shared_bytes + kReservedSharedBytes) / (tile.shared_bytes(varying) + kReservedSharedBytes), 1,
      gemm.max_sms ? 1 : tile.resident_blocks());
  const int64_t blocks = count_tiles(gemm, tile.m, tile.n) * split;
  const double rounds = count_rounds(blocks, gemm, device);
  const double waves = std::ceil(rounds / resident);
  const double stages = divide_up(divide_up(gemm.k, tile.k), split);

  const bool widens = tile.generation == Generation::kAmpere || emulates_fp8_mma(device);
  const double multiplying = tile.m * tile.n * tile.k * product_microseconds(device) / (widens ? 1 : 2);
  const int a_widenings = tile.weight_only() ? 0 : tile.a_form() == Form::kWidened ? 1 : tile.warps_n;
  const double codes =
      widens || tile.weight_only() ? (tile.m * a_widenings + tile.n * tile.warps_m) * tile.k : 0;
  const double scaled_sums =
      varying * tile.m * tile.n * std::max<double>(tile.warps_k, 1.0 * tile.k / kScaleCols);
  const double other_work =
      (tile.a_format == FP8MM_BFLOAT16 ? kBFloat16Code : kWidenedCode) * codes + kScaledSum * scaled_sums +
      kReadByte * (tile.a_bytes() * tile.warps_n + tile.n * tile.k * tile.warps_m) +
      kCopiedByte * tile.stage_bytes() + (kStage + varying * kScaledStage) * tile.warps();
  const double waiting = kBarrier + kLoneWarp * other_work * kSchedulers / tile.warps();
  const double rows = std::min<int64_t>(gemm.m, tile.m);
  const double mainloop = blend(
      {stages * (rounds * (multiplying + other_work) + waves * waiting),
       waves * stages * kLoadLatency / (tile.stages - 1), memory_microseconds(gemm, device) / kMemoryShare,
       blocks * stages * (rows * tile.a_row_bytes() + tile.n * tile.k) / (kCacheGain * device.bytes_per_us)},
      kBlend);

  const bool finishes = split == 1 && (gemm.epilogue.activation || gemm.epilogue.residual.type);
  const double storing = rows * tile.n * (tile.warps_k * kPerValue + finishes * kFinishing);
  return kLaunch + mainloop + waves * kEpilogue + rounds * storing +
         (split > 1) * (kCombine + kCombinePasses * scratch_for_parts(gemm, split) / device.bytes_per_us);
}

}  // namespace fp8mm::cuda::sm80

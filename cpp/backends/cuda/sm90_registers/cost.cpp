// A launch is a fixed cost, a mainloop that the tightest of several limits sets, and an epilogue for each
// round of tiles. benchmarks/costs/fit.py fits the constants to timings on random shapes. The limits overlap
// in the blend, so no constant is a property of the hardware on its own.
#include "backends/cuda/sm90_registers/cost.hpp"

#include <cmath>

#include "backends/cuda/blend.hpp"
#include "backends/gpu/rates.hpp"

namespace fp8mm::cuda::sm90_registers {
namespace {

// Times are in microseconds, rates are per microsecond, and the rest are ratios.
constexpr double kLaunch = 0.0127;
// The time before anything overlaps, in units of a stage's own time.
constexpr double kFirstStage = 0.025;
// The norm that joins the limits. It is fixed, as fitting it gives a meaningless value.
constexpr int kBlend = 2;

// The parts of a stage on one multiprocessor: a fixed time, and one for each product, code or sum.
constexpr double kStage = 0.0413, kNarrowStage = 0.000318;
constexpr double kProduct = 1.3e-09, kWideProduct = 2.23e-07, kSlicedProduct = 1.7e-07;
constexpr double kHalfCode = 1.08e-07, kBfloatCode = 7.74e-06, kTransposedCode = 4.13e-06,
                 kScaledCode = 3.33e-05;
constexpr double kAddedSum = 6.11e-06, kScaledSum = 1.69e-05, kTwiceScaledSum = 2.06e-05, kSlice = 0.00427;
constexpr double kRareFormat = 0.0625, kFoldedStage = 0.421;
// What the copy warps take for a stage.
constexpr double kCopiedScales = 0.0568, kCopiedScale = 0.000883, kCopiedWord = 7.94e-05,
                 kCopiedWeights = 0.878, kCopiedColumns = 1.23;

constexpr double kReceiveRate = 1.64e+05, kCacheRate = 1.33e+07, kMemoryShare = 1.24, kLoadLatency = 1.33;
constexpr double kColumnMemory = 0.125;
constexpr double kPowerPerOperation = 2.64e-10, kWidePower = 5.28e-10;  // The clock falls under load.

constexpr double kEpilogue = 2.51, kPerValue = 2.16e-05;
constexpr double kExchange = 0.044, kPerValueSent = 0.000146, kPerBlock = 0.0629, kPair = 1.13;
// Two blocks of one kernel on a multiprocessor slow each other, and keep the next kernel from starting early.
constexpr double kCrowded = 1.03, kLateStart = 1.06;

double multiply_stage(const Tile& tile, const Plan& plan) {
  const double codes = tile.n * tile.k(), sums = tile.m * tile.n;
  const double code = (tile.input == FP8MM_BFLOAT16 ? kBfloatCode : tile.weight_only() * kHalfCode) +
                      is_by_column(plan.layout) * kTransposedCode;
  if (tile.sums_in_place())
    return blend({sums * tile.k() * kWideProduct, codes * (code + plan.scales_slices * kScaledCode)}, 2);
  const int slices = plan.scales_weights ? 1 : tile.steps() / plan.slice_steps;
  const double products = sums * tile.k() * (tile.weight_only() ? kSlicedProduct : kProduct);
  const double sum = !plan.scales_slices                            ? kAddedSum
                     : tile.weight_only() || plan.rows_share_scales ? kScaledSum
                                                                    : kTwiceScaledSum;
  const double others = codes * code + slices * sums * sum;
  // A wide tile prepares one group's weights while the other group multiplies.
  const double time = kStage + tile.narrow() * kNarrowStage + slices * kSlice +
                      (plan.formats != 0) * kRareFormat +
                      (tile.narrow() ? products + others : blend({products, others}, 2));
  return plan.folded ? time * kFoldedStage : time;
}

double copy_stage(const Tile& tile, const Plan& plan) {
  const int rows = tile.n + !tile.weight_only() * tile.m;
  const double scales =
      rows * (plan.packed_e8m0 ? kCopiedWord : kCopiedScale * tile.steps() / plan.slice_steps);
  return plan.scales_slices * (kCopiedScales + scales) +
         (plan.layout == Layout::kUnalignedRows) * kCopiedWeights +
         (plan.layout == Layout::kUnalignedColumns) * kCopiedColumns;
}

// Only the device knows the groups' sizes. Each is taken to end half way through a tile, if it has any rows.
double expected_tiles(const Gemm& gemm, const Tile& tile, const Plan& plan) {
  if (!gemm.grouped()) return plan.tiles();
  const double share = 1.0 * gemm.m / gemm.batch;
  return gemm.batch * plan.col_tiles * share / (1 + share) / -std::expm1(-tile.m / (share + 0.5));
}

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan) {
  const double tiles = expected_tiles(gemm, tile, plan), k_tiles = plan.k_tiles[plan.split];
  const double room = plan.split > 1 ? device.clusters[plan.split] : std::min(device.units, plan.clusters);
  const double rounds = gemm.grouped() ? std::max(1.0, tiles / room + 0.5) : std::ceil(tiles / room);
  const bool crowded = plan.blocks_per_unit > 1 && rounds > 1;
  const double waves = plan.blocks_per_unit > 1 ? std::ceil(rounds / 2) : rounds;
  const double steps = std::ceil(k_tiles / plan.split);
  const double own_stages = steps * (waves + (rounds - waves) * kCrowded);

  const int cols = tile.n >> plan.folded;
  const double a_bytes = plan.a_box_rows * tile.k() * bytes_of(tile.input), b_bytes = cols * tile.k();
  const double bytes = a_bytes + b_bytes, cache_bytes = a_bytes + b_bytes * (1 + plan.paired);
  const double operations = 2 * tiles * plan.a_box_rows * (cols << plan.paired) * gemm.k;
  const double memory = memory_microseconds(gemm, device) * (1 + is_by_column(plan.layout) * kColumnMemory);
  const double stage = multiply_stage(tile, plan);
  const double mainloop = blend(
      {own_stages * stage, waves * steps * copy_stage(tile, plan), rounds * steps * bytes / kReceiveRate,
       waves * steps * kLoadLatency / plan.stages, tiles * k_tiles * cache_bytes / kCacheRate,
       memory / kMemoryShare, operations * (tile.weight_only() ? kWidePower : kPowerPerOperation)},
      kBlend);

  const double values = tile.m * tile.n;
  const double finish = kEpilogue + kPerValue * plan.a_box_rows * tile.n +
                        (plan.split > 1) * (kExchange + kPerBlock * plan.split +
                                            kPerValueSent * values * (plan.split - 1) / plan.split);
  return kLaunch + plan.paired * kPair + (crowded || plan.blocks_per_unit == 1) * kLateStart +
         kFirstStage * stage + mainloop + waves * finish;
}

}  // namespace fp8mm::cuda::sm90_registers

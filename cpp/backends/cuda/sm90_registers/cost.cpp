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
constexpr double kLaunch = 0.0185;
// The time before anything overlaps, in units of a stage's own time.
constexpr double kFirstStage = 0.684;
// The norm that joins the limits. It is fixed, as fitting it gives a meaningless value.
constexpr int kBlend = 2;

// The parts of a stage on one multiprocessor: a fixed time, and one for each product, code or sum.
constexpr double kStage = 0.00321, kNarrowStage = 0.000713;
constexpr double kProduct = 4.37e-08, kWideProduct = 2.83e-07, kSlicedProduct = 1.96e-07;
constexpr double kHalfCode = 3e-07, kBfloatCode = 6.87e-06, kTransposedCode = 1.67e-06,
                 kScaledCode = 2.28e-05;
constexpr double kAddedSum = 1.37e-07, kScaledSum = 2.13e-05, kSlice = 0.06;
constexpr double kRareFormat = 0.00949;
// What the copy warps take for a stage.
constexpr double kCopiedScales = 0.154, kCopiedScale = 0.000517, kCopiedWeights = 1.07;

constexpr double kReceiveRate = 1.48e+05, kCacheRate = 1.09e+07, kMemoryShare = 1.17, kLoadLatency = 1.13;
constexpr double kColumnMemory = 0.00674;
constexpr double kPowerPerOperation = 7.47e-10, kWidePower = 1.13e-10;  // The clock falls under load.

constexpr double kEpilogue = 1.74, kPerValue = 5.81e-05;
constexpr double kExchange = 0.414, kPerValueSent = 9.91e-05, kPerBlock = 0.064;
// Two blocks of one kernel on a multiprocessor slow each other, and keep the next kernel from starting early.
constexpr double kCrowded = 0.597, kLateStart = 1.08;

double multiply_stage(const Tile& tile, const Plan& plan) {
  const double codes = tile.n * kTileK, sums = tile.m * tile.n;
  const int slices = tile.sums_in_place() ? 0 : kSteps / plan.slice_steps;
  const double product = !tile.weight_only() ? kProduct : slices ? kSlicedProduct : kWideProduct;
  const double code = (tile.input == FP8MM_BFLOAT16 ? kBfloatCode : tile.weight_only() * kHalfCode) +
                      (plan.layout == Layout::kColumnMajor) * kTransposedCode +
                      (tile.sums_in_place() && plan.slices_scale_b) * kScaledCode;
  // A wide tile prepares one group's weights while the other group multiplies.
  const double products = sums * kTileK * product;
  const double others = codes * code + slices * sums * (plan.slices_scale_a ? kScaledSum : kAddedSum);
  return kStage + tile.narrow() * kNarrowStage + slices * kSlice + (plan.formats != 0) * kRareFormat +
         (tile.narrow() ? products + others : blend({products, others}, 2));
}

double copy_stage(const Tile& tile, const Plan& plan) {
  const int scales =
      (tile.n + plan.slices_scale_a * tile.m) * (plan.b_blocks.packed ? 1 : kSteps / plan.slice_steps);
  return plan.slices_scale_b * (kCopiedScales + kCopiedScale * scales) +
         (plan.layout == Layout::kUnalignedRows) * kCopiedWeights;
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

  const double bytes = plan.a_box_rows * kTileK * bytes_of(tile.input) + tile.n * kTileK;
  const double operations = 2 * tiles * plan.a_box_rows * tile.n * gemm.k;
  const double memory =
      memory_microseconds(gemm, device) * (1 + (plan.layout == Layout::kColumnMajor) * kColumnMemory);
  const double stage = multiply_stage(tile, plan);
  const double mainloop = blend(
      {own_stages * stage, waves * steps * copy_stage(tile, plan), rounds * steps * bytes / kReceiveRate,
       waves * steps * kLoadLatency / plan.stages, tiles * k_tiles * bytes / kCacheRate,
       memory / kMemoryShare, operations * (tile.weight_only() ? kWidePower : kPowerPerOperation)},
      kBlend);

  const double values = tile.m * tile.n;
  const double finish = kEpilogue + kPerValue * plan.a_box_rows * tile.n +
                        (plan.split > 1) * (kExchange + kPerBlock * plan.split +
                                            kPerValueSent * values * (plan.split - 1) / plan.split);
  return kLaunch + (crowded || plan.blocks_per_unit == 1) * kLateStart + kFirstStage * stage + mainloop +
         waves * finish;
}

}  // namespace fp8mm::cuda::sm90_registers

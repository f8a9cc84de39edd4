// A launch is a fixed cost, a mainloop that the tightest of several limits sets, and an epilogue for each
// round of tiles. The constants are one fit to timings of every kernel and schedule on several hundred random
// shapes, on an H100 and an H200. The limits overlap in the blend, so no constant is a property of the
// hardware on its own.
#include "backends/cuda/sm90/cost.hpp"

#include <cmath>
#include <numeric>

#include "backends/cuda/blend.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/tma.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

// Times are in microseconds, rates are per microsecond, and the rest are ratios.
constexpr double kLaunch = 1.64;
constexpr double kFirstStage = 0.801;  // Of a stage's own time, before anything overlaps.
constexpr double kBlend = 2.16;        // The norm that joins the limits.

constexpr double kProduct = 1.13e-7;    // One multiply-add, on one multiprocessor.
constexpr double kNarrowestMma = 13.5;  // Fewer rows of a than this take as long.
constexpr double kSeveralGroups = 0.101;
constexpr double kPromotingAlone = 0.316, kPromotingInTurns = 0.193, kBlockScales = 0.201;
constexpr double kPromotionStall = 0.0292;

constexpr double kRequestRate = 480e3;  // Bytes that one block's TMA can ask for.
constexpr double kReceiving = 2.53;     // A byte received, against one asked for.
constexpr double kStraddledLine = 1.34, kStraddledSector = 1.76;
constexpr double kOutOfStep = 0.0571;  // Clusters that need the same weights drift apart.
constexpr double kLoadLatency = 0.304;

constexpr double kCacheRate = 16.1e6;
constexpr double kMemoryShare = 1.16, kRereadWeights = 0.611, kWrittenByte = 0.751;
constexpr double kPowerPerOperation = 0.199e-9, kSparsePower = 0.656;  // The clock falls under load.

constexpr double kEpilogue = 0.0726, kPerValue = 0.032e-3;
constexpr double kExchange = 0.109, kPerValueReceived = 0.123e-3;
// Two blocks of one kernel on a multiprocessor slow each other, and keep the next kernel from starting early.
constexpr double kCrowded = 1.6, kLateStart = 0.595;

// Rows that don't start on a cache line make TMA ask for more.
double misalignment(const Matrix& operand, int64_t rows, int64_t cols) {
  constexpr int64_t kLine = 128, kSector = 32;
  if (!fits_tma(operand, rows, cols)) return 1;  // It is repacked.
  const int64_t alignment = std::gcd(operand.row_stride, kLine);
  return 1 + kStraddledLine * (kLine - alignment) / kLine + (alignment < kSector) * kStraddledSector;
}

double multiply_stage(const Tile& tile) {
  double slowdown = 1 + (tile.groups > 1) * kSeveralGroups + (tile.kind == Kind::kBlock) * kBlockScales;
  if (!tile.fast) slowdown += tile.groups == 1 ? kPromotingAlone : kPromotingInTurns;
  return kProduct * std::max<double>(tile.m, kNarrowestMma) * tile.n * tile.b_row_bytes() * slowdown +
         !tile.fast * kPromotionStall / tile.groups;
}

double finish_tile(const Tile& tile, const Plan& plan) {
  const int values = plan.owned_chunks * tile.chunk_rows() * tile.n, others = plan.cluster.split - 1;
  return kEpilogue + kPerValue * values + (others > 0) * kExchange + kPerValueReceived * values * others;
}

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan) {
  const Cluster& cluster = plan.cluster;
  const double rows = tile.transposed ? gemm.n : gemm.m, cols = tile.transposed ? gemm.m : gemm.n;
  const double outputs = rows * cols * plan.batch;
  // The matrices of weights that are read. Groups that have no rows aren't.
  const double matrices = plan.groups ? -plan.groups * std::expm1(-rows / plan.groups) : plan.batch;
  const double passes = (tile.transposed ? plan.work_n : plan.work_m) * plan.batch / std::ceil(matrices);
  const bool rereads_weights = passes > 1.2;

  const double work = plan.work(), k_tiles = plan.k_tiles[cluster.split];
  const double rounds =
      plan.groups ? std::max(1.0, work / plan.clusters + 0.5) : std::ceil(work / plan.clusters);
  const double stages = rounds * std::ceil(k_tiles / cluster.split);
  const bool crowded = plan.groups ? plan.clusters * cluster.blocks() > device.units
                                   : plan.clusters > device.clusters[cluster.blocks()];

  const double a_bytes = std::min<double>(gemm.m, tile.m) * tile.k;
  const double b_bytes = std::min<double>(gemm.n, tile.n) * tile.b_row_bytes() + tile.meta_bytes();
  const double requested = a_bytes / cluster.n * misalignment(gemm.a, gemm.m, gemm.k) +
                           b_bytes / cluster.m * misalignment(gemm.b, gemm.n, gemm.stored_cols(gemm.b_meta));
  const bool out_of_step = rereads_weights && (tile.transposed ? cluster.m : cluster.n) > 1;
  const double load_stage =
      (requested + kReceiving * (a_bytes + b_bytes)) / kRequestRate * (1 + out_of_step * kOutOfStep);

  const bool sparse_weights = tile.sparse() && !tile.transposed;
  const double weight_bytes =
      matrices * cols * gemm.k * (sparse_weights ? 0.5 + 1.0 * kMetaBytes / kMetaCols : 1);
  const double memory_bytes =
      weight_bytes * (1 + rereads_weights * kRereadWeights) + kWrittenByte * outputs * bytes_of(gemm.d.type);

  const double own_stages = stages * (1 + crowded * kCrowded);
  const double mainloop =
      blend({own_stages * multiply_stage(tile), own_stages * load_stage, stages * kLoadLatency / plan.stages,
             work * k_tiles * (a_bytes * cluster.m + b_bytes * cluster.n) / kCacheRate,
             memory_bytes / (kMemoryShare * device.bytes_per_us),
             2 * outputs * gemm.k * kPowerPerOperation * (tile.sparse() ? kSparsePower : 1)},
            kBlend);
  return kLaunch + (crowded && !gemm.constant_weights) * kLateStart +
         kFirstStage * (multiply_stage(tile) + load_stage) + mainloop + rounds * finish_tile(tile, plan);
}

}  // namespace fp8mm::cuda::sm90

// A launch is a fixed cost, a mainloop that the tightest of several limits sets, and an epilogue for each
// round of tiles. benchmarks/costs/fit.py fits the constants to timings of every kernel on several hundred
// random problems. The limits overlap in the blend, so no constant is a property of the hardware on its own.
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
constexpr double kLaunch = 1.53, kWideLaunch = 0.282, kClusterLaunch = 0.00224, kBlockScaleLaunch = 0.527;
constexpr double kFirstStage = 1.77;  // The time before anything overlaps, in units of a stage's own time.
constexpr double kBlend = 2.43;       // The norm that joins the limits.
// Two blocks of one kernel on a multiprocessor slow each other, and keep the next kernel from starting early.
constexpr double kCrowded = 0.904, kLateStart = 0.482;

constexpr double kProduct = 1.38e-08;   // One multiply-add, on one multiprocessor.
constexpr double kNarrowestMma = 13.5;  // Fewer rows of a than this take as long.
constexpr double kSeveralGroups = 5.14, kPingpong = 4.81, kSparseProduct = 0.807;
constexpr double kPromotingAlone = 5.62, kPromotingInPairs = 0.845, kPromotingInThrees = 0.00916;
constexpr double kPromotionStall = 0.0394;
constexpr double kBlockScales = 9.32, kTransposedBlockScales = 2.86, kBlockScaleStall = 0.0114;
constexpr double kSharedRate = 3.13e+05;  // Bytes that TMA writes to shared memory and the tensor cores read.

constexpr double kRequestRate = 4.71e+05;  // Bytes that one block's TMA can ask for.
constexpr double kReceiving = 1.16;        // The cost of a byte received, relative to one asked for.
constexpr double kGathering = 0.355;       // The cost of a gathered byte, relative to one asked for.
constexpr double kStraddledLine = 2.14, kStraddledSector = 1.35;
constexpr double kOutOfStep = 0.13;  // Clusters that need the same weights drift apart.
constexpr double kLoadLatency = 0.141, kMulticastLatency = 0.343;

constexpr double kCacheRate = 1.49e+07;
constexpr double kMemoryShare = 1.1, kRereadWeights = 0.362, kRereadExperts = 0.26, kWrittenByte = 0.416;
constexpr double kMemoryStage = 0.451;  // The share of memory's time that waits for the last round of tiles.
// The clock falls under load.
constexpr double kPowerPerOperation = 3.94e-10, kSparsePower = 0.792, kPromotionPower = 0.0278;
constexpr double kPowerPerCacheByte = 2.67e-10;

constexpr double kEpilogue = 0.165, kPerValue = 5.56e-05, kPerDirectValue = 9.19e-05;
constexpr double kLoneGroup = 0.443, kTransposedStores = 0.318;
constexpr double kActivating = 1.28, kGating = 0.4, kAdding = 0.994, kEncoding = 0.543, kSparsifying = 2.5;
// Ping-pong's factors for the epilogues that it hides: within the blend, and outside it.
constexpr double kHiddenEpilogue = 1.23, kExposedEpilogue = 0.112;
constexpr double kExchange = 0.195, kPerValueReceived = 0.000141, kPerPart = 0.000712;

constexpr double kGroupLaunch = 0.498, kGroupTile = 0.00236, kUnevenRounds = 0.419,
                 kGroupMulticast = 0.000521;
constexpr double kQuantizing = 0.0102, kPerQuantizedCol = 7.52e-05, kPerNormedCol = 0.000261;

// Rows that don't start on a cache line make TMA ask for more.
double misalignment(const Matrix& operand, int64_t rows, int64_t cols) {
  constexpr int64_t kLine = 128, kSector = 32;
  if (!fits_tma(operand, rows, cols)) return 1;  // Such an operand is repacked first.
  const int64_t alignment = std::gcd(operand.row_stride, kLine);
  return 1 + kStraddledLine * (kLine - alignment) / kLine + (alignment < kSector) * kStraddledSector;
}

double multiply_stage(const Tile& tile) {
  double slowdown = 1 + (tile.pingpong ? kPingpong : tile.groups > 1 ? kSeveralGroups : 0), stalls = 0;
  if (!tile.fast) {
    slowdown += tile.groups == 1   ? kPromotingAlone
                : tile.groups == 2 ? kPromotingInPairs
                                   : kPromotingInThrees;
    stalls += kPromotionStall;
  }
  if (tile.block_scales()) {
    slowdown += tile.transposed ? kTransposedBlockScales : kBlockScales;
    stalls += kBlockScaleStall;
  }
  const double products = std::max<double>(tile.m, kNarrowestMma) * tile.n * tile.b_row_bytes();
  return products * kProduct * (tile.sparse() ? kSparseProduct : 1) * slowdown + stalls / tile.groups;
}

// The time of a stage's traffic in shared memory. Each wgmma reads both of its operands.
double feed_stage(const Tile& tile) {
  const double read = tile.n * (tile.m / tile.mma_m() * tile.b_row_bytes() + 1.0 * tile.m * tile.k / kMmaN);
  return (read + tile.stage_bytes()) / kSharedRate;
}

double finish_tile(const Gemm& gemm, const Tile& tile, const Plan& plan) {
  const Epilogue& epilogue = gemm.epilogue;
  const int values = plan.owned_chunks * tile.chunk_rows() * tile.n, others = plan.cluster.split - 1;
  const double work = 1 + tile.transposed * kTransposedStores + is_fp8(gemm.d.type) * kEncoding +
                      (epilogue.d_meta.type != 0) * kSparsifying +
                      (is_gated(epilogue.activation) ? kGating
                       : epilogue.activation         ? kActivating
                                                     : 0) +
                      (epilogue.residual.type ? kAdding : 0);
  const double per_value =
      tile.buffered() ? kPerValue * (1 + (tile.tile_groups() == 1) * kLoneGroup) : kPerDirectValue;
  return kEpilogue + (plan.groups ? kGroupTile : 0) + values * work * per_value + (others > 0) * kExchange +
         others * (kPerPart + kPerValueReceived * values);
}

// The rounds of tiles. The sizes of groups are unknown, so for them this is the mean over a spread of how
// many tiles they may need.
double rounds_of(const Tile& tile, const Plan& plan) {
  const double filled = static_cast<double>(plan.work()) / plan.clusters;
  if (!plan.groups) return std::ceil(filled);
  const double spread =
      kUnevenRounds * (tile.transposed ? plan.work_m : plan.work_n) * std::sqrt(plan.groups) / plan.clusters;
  constexpr int kNear = 4;
  const double first = std::max(std::round(filled) - kNear, 1.0);
  double rounds = first;
  for (double full = first; full <= std::round(filled) + kNear; ++full)
    rounds += 1 / (1 + std::exp((full - filled) / std::min(spread, 1.0)));
  return rounds;
}

double start(const Gemm& gemm, const Tile& tile, const Plan& plan) {
  const double quantizing =
      kQuantizing + gemm.k * (kPerQuantizedCol + gemm.prologue.norm.present * kPerNormedCol);
  return kLaunch + !tile.pairs_up() * kWideLaunch + (plan.cluster.blocks() > 1) * kClusterLaunch +
         tile.block_scales() * kBlockScaleLaunch + (plan.groups ? kGroupLaunch : 0) +
         plan.quantizes * quantizing;
}

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan) {
  const Cluster& cluster = plan.cluster;
  const double rows = expected_rows(gemm, tile), cols = tile.transposed ? gemm.m : gemm.n;
  const double outputs = rows * cols * plan.batch;
  // The expected number of weight matrices that are read. An empty group's matrix is never read.
  const double matrices = plan.groups ? -plan.groups * std::expm1(-rows / plan.groups) : plan.batch;
  const double passes = (tile.transposed ? plan.work_n : plan.work_m) * plan.batch / std::ceil(matrices);
  const bool rereads_weights = passes > 1.2;

  const double work = plan.work(), k_tiles = plan.k_tiles[cluster.split];
  const double rounds = rounds_of(tile, plan);
  const double stages = rounds * std::ceil(k_tiles / cluster.split);
  const bool crowded = plan.groups ? plan.clusters * cluster.blocks() > device.units
                                   : plan.clusters > device.clusters[cluster.blocks()];

  const double a_bytes = std::min<double>(gemm.m, tile.m) * tile.k;
  const double b_bytes = std::min<double>(gemm.n, tile.n) * tile.b_row_bytes() + tile.meta_bytes();
  const double requested = a_bytes / cluster.n * misalignment(gemm.a, gemm.m, gemm.k) +
                           b_bytes * (plan.gathers ? kGathering : 1.0 / cluster.m) *
                               misalignment(gemm.b, gemm.n, gemm.stored_cols(gemm.b_meta));
  const bool out_of_step = rereads_weights && (tile.transposed ? cluster.m : cluster.n) > 1;
  const double load_stage =
      (requested + kReceiving * (a_bytes + b_bytes)) / kRequestRate * (1 + out_of_step * kOutOfStep);
  const double latency = kLoadLatency + (cluster.sharers() > 1) * kMulticastLatency;

  const bool sparse_weights = tile.sparse() && !tile.transposed;
  const double weight_bytes =
      matrices * cols * gemm.k * (sparse_weights ? 0.5 + 1.0 * kMetaBytes / kMetaCols : 1);
  const double rereading =
      plan.groups ? kRereadExperts * std::max(1 - 1 / passes, 0.0) : rereads_weights * kRereadWeights;
  const double written_bytes = outputs * bytes_of(gemm.d.type) / (1 + is_gated(gemm.epilogue.activation));
  const double idle_share = std::max(1 - work / (rounds * plan.clusters), 0.0);
  const double memory = (weight_bytes * (1 + rereading) + kWrittenByte * written_bytes) *
                        (1 + kMemoryStage * idle_share) / (kMemoryShare * device.bytes_per_us);
  const double cache_bytes = work * k_tiles * (a_bytes * cluster.m + b_bytes * cluster.n);
  const double power = 2 * outputs * gemm.k * kPowerPerOperation * (tile.sparse() ? kSparsePower : 1) *
                           (1 + !tile.fast * kPromotionPower) +
                       cache_bytes * kPowerPerCacheByte;

  const double own_stages = stages * (1 + crowded * kCrowded), finish = finish_tile(gemm, tile, plan);
  const double hidden_finishes = tile.pingpong * (rounds - 1) * finish;
  const double mainloop = blend({own_stages * multiply_stage(tile), own_stages * feed_stage(tile),
                                 own_stages * load_stage, stages * latency / plan.stages,
                                 cache_bytes / kCacheRate, memory, power, hidden_finishes * kHiddenEpilogue},
                                kBlend) *
                          (1 + (plan.groups && cluster.sharers() > 1) * kGroupMulticast);
  return start(gemm, tile, plan) + (crowded && !gemm.constant_weights) * kLateStart +
         kFirstStage * (multiply_stage(tile) + load_stage) + mainloop +
         (tile.pingpong ? finish + hidden_finishes * kExposedEpilogue : rounds * finish);
}

}  // namespace fp8mm::cuda::sm90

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
constexpr double kLaunch = 0.823, kWideLaunch = 0.00233, kClusterLaunch = 0.000497,
                 kBlockScaleLaunch = 0.00723;
constexpr double kMulticastLaunch = 0.000307, kPerBlock = 0.00242;
constexpr double kFirstStage = 1.26;  // The time before anything overlaps, in units of a stage's own time.
constexpr double kBlend = 2.73;       // The norm that joins the limits.
// Two blocks of one kernel on a multiprocessor slow each other, and keep the next kernel from starting early.
constexpr double kCrowded = 0.81, kLateStart = 0.000885, kWaitForRoom = 0.503;

// A block that has a multiprocessor to itself may fill its ring with constant weights before its turn.
constexpr double kEarlyStart = 0.167;
constexpr double kSameRows = 0.00406;  // With a short k, all blocks ask for the same few lines at once.
// Large clusters wait for room, if they take nearly all that there is.
constexpr double kFullClusters = 0.244;

constexpr double kProduct = 1.11e-08;   // One multiply-add, on one multiprocessor.
constexpr double kNarrowestMma = 13.5;  // Fewer rows of a than this take as long.
constexpr double kSeveralGroups = 5.88, kPingpong = 9.03, kSparseProduct = 1.48;
constexpr double kPromotingAlone = 2.06, kPromotingInPairs = 0.701, kPromotingInThrees = 0.00916;
constexpr double kConverting = 0.511;  // Fast 2:4 kernels convert their sums between blocks of scales.
constexpr double kPromotionStall = 0.0199;
constexpr double kBlockScales = 7.55, kTransposedBlockScales = 1.79, kBlockScaleStall = 0.00943;
constexpr double kSharedRate = 2.79e+05;  // Bytes that TMA writes to shared memory and the tensor cores read.

constexpr double kRequestRate = 1.57e+05;  // Bytes that one block's TMA can ask for.
constexpr double kReceiving = 0.0102;      // The cost of a byte received, relative to one asked for.
constexpr double kGathering = 15.3;        // The cost of a gathered byte, relative to one asked for.
// Many blocks ask for the same activations, which makes each of those bytes cheaper.
constexpr double kActivationByte = 0.246;
constexpr double kStraddledLine = 0.196, kStraddledSector = 0.29;
// Straddled lines also take longer to come, and count for more in the cache.
constexpr double kStraddledLatency = 0.0277, kStraddledInCache = 2.4;
constexpr double kOutOfStep = 0.261;  // Clusters that need the same weights drift apart.
// Multicast of both operands, and of the activations among narrow tiles.
constexpr double kSharingBoth = 1.04, kSharingBothLaunch = 0.201, kNarrowSharing = 0.937;
constexpr double kLoadLatency = 0.687, kMulticastLatency = 0.177, kRereadLatency = 0.0301;

constexpr double kCacheRate = 1.78e+07;
constexpr double kMemoryShare = 1.12, kRereadWeights = 0.209, kRereadExperts = 0.927, kWrittenByte = 0.512;
constexpr double kRereadInTurns = 0.00628, kRereadOutOfStep = 0.596;
constexpr double kMemoryStage = 0.636;  // The share of memory's time that waits for the last round of tiles.
constexpr double kIdleUnits = 0.312;   // Wide tiles draw less from memory if they leave multiprocessors idle.
constexpr double kFirstLoads = 0.412;  // The first stages of all blocks come from memory at once.
// The clock falls under load.
constexpr double kPowerPerOperation = 3.74e-10, kSparsePower = 0.467, kPromotionPower = 0.0603;
constexpr double kPowerPerCacheByte = 7.15e-11;

constexpr double kEpilogue = 0.497, kPerValue = 2.98e-05, kPerDirectValue = 0.000134;
constexpr double kLoneGroup = 0.263, kTransposedStores = 0.361;
constexpr double kActivating = 3, kGating = 0.253, kAdding = 1.31, kEncoding = 1.74, kSparsifying = 0.0705;
// Ping-pong's factors for the epilogues that it hides: within the blend, and outside it.
constexpr double kHiddenEpilogue = 1.63, kExposedEpilogue = 0.0271;
constexpr double kExchange = 0.579, kPerValueReceived = 0.000104, kPerPart = 0.00183;

constexpr double kGroupLaunch = 0.892, kGroupTile = 0.0043, kPerGroupValue = 3.32e-05, kUnevenRounds = 0.202,
                 kGroupMulticast = 0.0634;
constexpr double kQuantizing = 0.406, kPerQuantizedCol = 2.59e-05, kPerNormedCol = 0.000206;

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
  return kEpilogue + (plan.groups ? kGroupTile + values * kPerGroupValue : 0) + values * work * per_value +
         (others > 0) * kExchange + others * (kPerPart + kPerValueReceived * values);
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

int first_round_blocks(const Plan& plan) {
  return std::min(plan.work(), plan.clusters) * plan.cluster.blocks();
}

double start(const Gemm& gemm, const Tile& tile, const Plan& plan) {
  const double quantizing =
      kQuantizing + gemm.k * (kPerQuantizedCol + gemm.prologue.norm.present * kPerNormedCol);
  return kLaunch + !tile.pairs_up() * kWideLaunch + (plan.cluster.blocks() > 1) * kClusterLaunch +
         (plan.cluster.sharers() > 1) * kMulticastLaunch + first_round_blocks(plan) * kPerBlock +
         tile.block_scales() * kBlockScaleLaunch + (plan.groups ? kGroupLaunch : 0) +
         plan.quantizes * quantizing;
}

}  // namespace

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan,
                    const Factors& factors) {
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
  const double b_bytes = std::min<double>(gemm.n, plan.tile_n) * tile.b_row_bytes() + tile.meta_bytes();
  const double a_misalignment = misalignment(gemm.a, gemm.m, gemm.k), straddling = a_misalignment - 1;
  const double a_cost = tile.transposed ? 1 : kActivationByte, b_cost = tile.transposed ? kActivationByte : 1;
  const double requested = a_cost * a_bytes / cluster.n * a_misalignment +
                           b_cost * b_bytes * (plan.gathers ? kGathering : 1.0 / cluster.m) *
                               misalignment(gemm.b, gemm.n, gemm.stored_cols(gemm.b_meta));
  const bool shares_weights = (tile.transposed ? cluster.n : cluster.m) > 1;
  const bool shares_activations = (tile.transposed ? cluster.m : cluster.n) > 1;
  const bool shares_both = shares_activations && shares_weights;
  const bool out_of_step = rereads_weights && shares_activations;
  const double load_stage = (requested + kReceiving * (a_bytes + b_bytes)) / kRequestRate *
                            (1 + out_of_step * kOutOfStep) * factors.loading;
  const double latency = kLoadLatency + (cluster.sharers() > 1) * kMulticastLatency +
                         rereads_weights * kRereadLatency +
                         straddling * kStraddledLatency * plan.stages * requested / kRequestRate;

  const bool sparse_weights = tile.sparse() && !tile.transposed;
  const double weight_bytes =
      matrices * cols * gemm.k * (sparse_weights ? 0.5 + 1.0 * kMetaBytes / kMetaCols : 1);
  const double rereading =
      plan.groups ? (kRereadExperts + tile.pingpong * kRereadInTurns) * std::max(1 - 1 / passes, 0.0)
                  : rereads_weights * (kRereadWeights + out_of_step * kRereadOutOfStep);
  const double written_bytes = outputs * bytes_of(gemm.d.type) / (1 + is_gated(gemm.epilogue.activation));
  const double idle_share = std::max(1 - work / (rounds * plan.clusters), 0.0);
  const double idle_units = std::max(1 - work * cluster.blocks() / device.units, 0.0);
  const double memory = (weight_bytes * (1 + rereading) + kWrittenByte * written_bytes) *
                        (1 + kMemoryStage * idle_share) * (1 + kIdleUnits * tile.buffered() * idle_units) /
                        (kMemoryShare * device.bytes_per_us);
  const double cache_bytes =
      work * k_tiles * (a_bytes * cluster.m + b_bytes * cluster.n) * (1 + straddling * kStraddledInCache);
  const double power = 2 * outputs * gemm.k * kPowerPerOperation * (tile.sparse() ? kSparsePower : 1) *
                           (1 + !tile.fast * kPromotionPower) +
                       cache_bytes * kPowerPerCacheByte;

  const bool converts = tile.sparse() && tile.fast && !gemm.b_scale.by_row();
  const double own_stages = stages * (1 + crowded * kCrowded);
  const double multiply = multiply_stage(tile) * factors.multiplying * (1 + converts * kConverting);
  const double finish = finish_tile(gemm, tile, plan) * factors.finishing;
  const double hidden_finishes = tile.pingpong * (rounds - 1) * finish;
  const double sharing = shares_both                             ? kSharingBoth
                         : shares_activations && tile.pairs_up() ? kNarrowSharing
                                                                 : 1;
  const double mainloop = blend({own_stages * multiply, own_stages * feed_stage(tile) * factors.multiplying,
                                 own_stages * load_stage, stages * latency / plan.stages,
                                 cache_bytes / kCacheRate, memory, power, hidden_finishes * kHiddenEpilogue},
                                kBlend) *
                          sharing *
                          (plan.groups ? factors.groups * (1 + shares_weights * kGroupMulticast) : 1);
  // A short kernel can't hide its start behind the previous one, unless there is room for both at once.
  const bool has_no_room = 2 * plan.clusters > plan.blocks_per_unit * device.clusters[cluster.blocks()];
  const double taken = 1.0 * plan.clusters / device.clusters[cluster.blocks()];
  const double first_bytes = first_round_blocks(plan) * b_bytes;
  const bool starts_early = plan.early && plan.is_alone();
  return start(gemm, tile, plan) * factors.start - starts_early * kEarlyStart +
         (tile.pairs_up() && cluster.n == 1) * kSameRows * std::min(plan.work_n, plan.clusters) / k_tiles +
         (cluster.blocks() > 2) * kFullClusters * std::pow(std::min(taken, 1.0), 4) +
         (crowded && !plan.early) * kLateStart + has_no_room * kWaitForRoom +
         shares_both * kSharingBothLaunch + kFirstLoads * first_bytes / device.bytes_per_us +
         kFirstStage * (multiply + load_stage) + mainloop +
         (tile.pingpong ? finish + hidden_finishes * kExposedEpilogue : rounds * finish);
}

}  // namespace fp8mm::cuda::sm90

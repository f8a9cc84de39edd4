#include "backends/cuda/sm90/plan.hpp"

#include <cmath>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/overlap.hpp"
#include "backends/gpu/rounds.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

constexpr int kSharedBytes = 227 * 1024;                     // For one block, on every Hopper GPU.
constexpr int kHalfSharedBytes = (kSharedBytes - 1024) / 2;  // The driver keeps 1 KB for each block.
// Enough to keep a second block off a multiprocessor. A deeper ring would delay the kernels before and after.
constexpr int kExclusiveBytes = 140 * 1024;
constexpr int kFewestStages = 3;
// A guess at how much room masked groups have for each row that they hold.
constexpr int kCapacityPerRow = 4;
constexpr int kLargeGroup = 3;    // Few groups are more than this many times the mean.
constexpr int kPanelRows = 2048;  // About the side of the square of d that the whole device works on at once.
constexpr int kFewTokens = 512;   // Up to here, the L2 cache easily holds all the activations.
constexpr int kWidestTileK = 512;
constexpr int kShortK = 1024;  // Up to this k, writing a tile takes about as long as multiplying it.

// Whether the product is known to run among other kernels than itself.
bool is_in_layer(const Gemm& gemm) {
  return gemm.follows_pass || gemm.prologue.present() || gemm.routing.sizes.type;
}

// Divides `bytes` of shared memory. Returns whether the ring has `fewest` stages.
bool lay_out(const Gemm& gemm, const Tile& tile, int bytes, int fewest, Plan& plan) {
  const fp8mm_type d_type = gemm.d.type;
  const bool gated = is_gated(gemm.epilogue.activation);
  const int split = plan.cluster.split, floats = bytes_of(FP8MM_FLOAT32);
  plan.owned_chunks = static_cast<int>(divide_up(tile.chunks(), split));
  const int exchange = (split - 1) * plan.owned_chunks * tile.chunk_rows() * tile.n * floats;
  const int table = plan.groups ? (plan.groups + 2) * 2 * static_cast<int>(sizeof(int)) : 0;
  const int room = bytes - tile.control_bytes() - exchange - table;
  if (gemm.quantizes_d()) {
    plan.patch_bytes = kMmaN * kScaleBlockK * floats;
    plan.buffers = 1;
  } else {
    plan.patch_bytes = tile.buffered() * tile.patch_rows() * (tile.patch_cols() >> gated) * bytes_of(d_type);
    // With buffers for the whole tile the epilogue never waits for TMA, which is worth more than a deeper
    // ring. Three kinds of kernel want a deeper ring all the same: sparse ones, whose stages are multiplied
    // quickly; those with groups, whose weights come from memory; and ping-pong ones, whose epilogue is
    // hidden and can wait, the more so the longer k is.
    const int wanted_stages =
        kFewestStages + (tile.sparse() || tile.pingpong || plan.groups) + (tile.pingpong && gemm.k > kShortK);
    // The store warp offers a buffer again only once the one after it has been handed over.
    const int fewest_buffers = tile.buffers_per_fence() + 1;
    const int spare = room - wanted_stages * tile.stage_bytes();
    const int most = std::min(spare / std::max(tile.tile_groups() * plan.patch_bytes, 1), kMaxStoreBuffers);
    plan.buffers = std::max(std::min(plan.owned_chunks * tile.strips(), most), fewest_buffers);
    // With four or more patches, TMA has read the first before the last is written, so one buffer may be
    // traded for a stage. With a residual it may not, as that would be loaded too late.
    const auto stages_beside = [&](int buffers) {
      return (room - buffers * tile.tile_groups() * plan.patch_bytes) / tile.stage_bytes();
    };
    if (plan.buffers >= 4 && !gemm.epilogue.residual.type &&
        stages_beside(plan.buffers - 1) > stages_beside(plan.buffers))
      --plan.buffers;
    // What is too little for another stage goes to the buffers.
    while (plan.buffers < std::min(plan.owned_chunks * tile.strips(), kMaxStoreBuffers) &&
           stages_beside(plan.buffers + 1) == stages_beside(plan.buffers))
      ++plan.buffers;
  }
  const int buffers = plan.buffers * tile.tile_groups() * plan.patch_bytes;
  plan.stages = std::min((room - buffers) / tile.stage_bytes(), kMaxStages);
  plan.buffers_offset = tile.control_bytes() + plan.stages * tile.stage_bytes();
  plan.exchange_offset = plan.buffers_offset + buffers;
  plan.groups_offset = plan.exchange_offset + exchange;
  plan.shared_bytes = plan.groups_offset + table;
  return plan.stages >= fewest;
}

// With batch_invariant, every tile must cut k at the same places, whatever the batch is. Splitting slows
// large batches, so it is kept for dense weights that would leave most of the device idle.
int64_t invariant_split(const Gemm& gemm, const Device& device, const Tile& tile) {
  constexpr int kMostParts = 4, kShortestPart = 2 * kWidestTileK;
  if (tile.sparse() || gemm.batch > 1) return 1;
  const int64_t strips = divide_up(tile.transposed ? gemm.m : gemm.n, kMmaN);
  return std::clamp<int64_t>(std::min(device.units * 3 / 4 / strips, gemm.k / kShortestPart), 1, kMostParts);
}

const char* split_k(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  const int split = plan.cluster.split, unit = gemm.batch_invariant ? kWidestTileK : tile.k;
  const int64_t units = divide_up(gemm.k, unit);
  if (gemm.batch_invariant && split != invariant_split(gemm, device, tile)) {
    return "batch_invariant splits this k another way";
  }
  if (units < split) return "k is too short to split that way";
  for (int i = 0; i < split; ++i) plan.k_tiles[i] = static_cast<int>(units * i / split * (unit / tile.k));
  plan.k_tiles[split] = static_cast<int>(divide_up(gemm.k, tile.k));
  return nullptr;
}

// The tiles that `rows` rows need. Group sizes are on the device, so they are assumed to be exponentially
// distributed, which is about how a router leaves them.
int64_t tiles_for(int64_t rows, int tile_rows, int groups) {
  if (groups <= 1) return divide_up(rows, tile_rows);
  const double mean = static_cast<double>(rows) / groups;
  return static_cast<int64_t>(std::ceil(groups * std::expm1(-mean) / std::expm1(-tile_rows / mean)));
}

const char* size_grid(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  const Cluster& cluster = plan.cluster;
  const int64_t rows = expected_rows(gemm, tile);
  const int64_t work_m =
      tiles_for(tile.transposed ? gemm.m : rows, tile.m * cluster.m, tile.transposed ? 0 : plan.groups);
  const int64_t work_n =
      tiles_for(tile.transposed ? rows : gemm.n, plan.tile_n * cluster.n, tile.transposed ? plan.groups : 0);
  const int64_t batch = plan.groups ? 1 : gemm.batch;
  if (static_cast<double>(work_m + plan.groups) * (work_n + plan.groups) * batch >
      INT32_MAX / (4 * kCapacityPerRow)) {
    return "there are too many tiles";
  }
  int resident = device.clusters[cluster.blocks()] * plan.blocks_per_unit;
  if (resident == 0) return "the device has no room for its cluster";
  if (gpu::is_limited(gemm, device)) resident = std::min(resident, gemm.max_sms / cluster.blocks());
  if (resident == 0) return "max_sms is smaller than its cluster";
  plan.work_m = static_cast<int>(work_m);
  plan.work_n = static_cast<int>(work_n);
  plan.batch = static_cast<int>(batch);
  // The fewest clusters that need no more rounds, so that the last round is as full as the others.
  plan.clusters =
      plan.groups ? resident : static_cast<int>(divide_up(plan.work(), divide_up(plan.work(), resident)));
  // Tiles with one strip of tokens load faster if those that read the same weights are neighbours.
  const bool by_weights = tile.transposed && tile.n == kMmaN && gemm.n <= kFewTokens;
  const int panel = by_weights ? 1 : std::clamp(kPanelRows / (tile.m * cluster.m), 1, plan.work_m);
  plan.panel = Divisor::of(panel);
  plan.last_panel = Divisor::of((plan.work_m - 1) % panel + 1);
  plan.panel_items = Divisor::of(panel * plan.work_n);
  return nullptr;
}

// A narrow tile waits for memory, and not for the tensor cores. Where k isn't split, it takes only as many
// rows of the weights as spread them evenly over the device. A product that fills only half of the device
// does better to leave the rest to the next one. Blocks that share the weights divide whole tiles, so theirs
// stay.
const char* shorten_tiles(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  if (tile.buffered() || plan.groups || plan.cluster.m > 1 || plan.cluster.split > 1 ||
      gpu::is_limited(gemm, device))
    return nullptr;
  const int step = is_gated(gemm.epilogue.activation) ? 2 * kGateRows : kGateRows;
  const int lone = device.clusters[plan.cluster.blocks()];
  if (2 * plan.work() <= lone) return nullptr;
  const int64_t room = plan.work() <= lone ? lone : round_up(plan.work(), lone * plan.blocks_per_unit);
  const int64_t across = room / (plan.work_m * plan.batch) * plan.cluster.n;
  plan.tile_n = static_cast<int>(round_up(divide_up(gemm.n, across), step));
  return size_grid(gemm, device, tile, plan);
}

// If all blocks load a tile's residual at once, their operands wait behind it. So the loads are spread over
// the first part of the mainloop. Ping-pong has no such time to spare.
void pace_residual(const Gemm& gemm, const Tile& tile, Plan& plan) {
  constexpr double kShare = 0.4, kProductsPerNs = 7200;  // The latter is one multiprocessor's peak.
  constexpr double kLongestPauseNs = 20000;
  const double mainloop_ns = 1.0 * tile.m * tile.n * tile.b_row_bytes() * plan.k_tiles[1] / kProductsPerNs;
  const bool paces = gemm.epilogue.residual.type && !tile.pingpong;
  plan.residual_pause_ns =
      paces * static_cast<int>(std::min(kShare * mainloop_ns / plan.buffers, kLongestPauseNs));
}

// Times the start of this kernel's reads against the end of the previous one's, assuming that the previous
// kernel is like this one.
void plan_overlap(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  // The rows of the weights that the first round of tiles reads.
  const int64_t across =
      std::min<int64_t>(divide_up(plan.clusters, plan.panel.value), plan.work_n * plan.batch);
  const int64_t weight_rows =
      tile.transposed
          ? std::min(divide_up(plan.clusters, across) * plan.cluster.m * tile.m, gemm.m * gemm.batch)
          : std::min(across * plan.cluster.n * plan.tile_n, gemm.n * gemm.batch);
  const int row_bytes = tile.transposed ? tile.k : tile.b_row_bytes();
  const double k_tile_us =
      static_cast<double>(weight_rows * plan.cluster.split * row_bytes) / device.bytes_per_us;
  const auto k_tiles_in = [&](double us, int most) {
    return static_cast<int>(std::min<double>(us / k_tile_us + 0.5, most));
  };
  // TMA serves a block's requests in order, so too many early ones would hold up the first rows of a.
  const int most = std::max(6 * kSwizzleBytes / row_bytes, 1);
  const bool knows_weights = !plan.groups;
  // Loads into the ring delay the end of a product that still runs on the same multiprocessor, which costs a
  // short kernel more than it gains.
  const bool loads_early =
      gemm.constant_weights &&
      (is_in_layer(gemm) || (tile.pairs_up() && (plan.is_alone() || plan.work() > plan.clusters)));
  plan.early = knows_weights && loads_early ? std::max(k_tiles_in(kEarlyUs, plan.stages), 1) : 0;
  plan.prefetched = knows_weights && !loads_early ? k_tiles_in(kPrefetchUs, most) : 0;
  // The next kernel's first requests should follow this one's last, which are made a ring's length from the
  // end.
  plan.lead = plan.early ? plan.stages * 3 / 2 : plan.stages + 1;
  const int64_t rows =
      expected_rows(gemm, tile) * (plan.groups > 1 ? kLargeGroup : 1) / std::max(plan.groups, 1);
  plan.stream_weights = rows <= tile.activation_rows() * (tile.transposed ? plan.cluster.n : plan.cluster.m);
}

}  // namespace

int64_t expected_rows(const Gemm& gemm, const Tile& tile) {
  const int64_t rows = tile.transposed ? gemm.n : gemm.m;
  return gemm.routing.masked ? divide_up(rows * gemm.batch, kCapacityPerRow) : rows;
}

bool can_form(const Tile& tile, Cluster cluster) {
  Plan plan{};
  plan.cluster = cluster;
  return tile.m % (cluster.n * kSwizzleRows) == 0 && !(tile.pingpong && cluster.split > 1) &&
         lay_out({.d = {nullptr, FP8MM_BFLOAT16, 0, 1}}, tile, kSharedBytes, kFewestStages, plan);
}

const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Cluster cluster, Plan& plan) {
  const bool gated = is_gated(gemm.epilogue.activation);
  if (gated && tile.transposed && tile.m % (cluster.n * 2 * kGateRows) != 0)
    return "its cluster would part gates from their ups";
  if (gemm.quantizes_d() && cluster.split > 1) return "it writes FP8 only without a split";
  plan.cluster = cluster;
  plan.tile_n = tile.n;
  plan.groups = gemm.routing.sizes.type ? static_cast<int>(gemm.batch) : 0;
  plan.masked = gemm.routing.masked;
  plan.gathers = gemm.routing.a_rows.type;
  plan.quantizes = gemm.prologue.present();
  plan.zero_rest = gemm.grouped() && !gemm.routing.rest_is_unused;
  const auto fits = [&](int bytes, int fewest) { return lay_out(gemm, tile, bytes, fewest, plan); };
  plan.blocks_per_unit = tile.pairs_up() && fits(kHalfSharedBytes, kFewestStages) ? 2 : 1;
  // Wider buffers or a table of groups may cost a stage. A ring of two stages still works, and the cost model
  // prices it.
  if (plan.blocks_per_unit == 1 && !fits(kSharedBytes, 2)) return "it lacks shared memory";
  if (const char* refusal = split_k(gemm, device, tile, plan)) return refusal;
  if (const char* refusal = size_grid(gemm, device, tile, plan)) return refusal;
  if (const char* refusal = shorten_tiles(gemm, device, tile, plan)) return refusal;
  // Behind another kernel, blocks that pair up may land two to a multiprocessor while others stay idle. If
  // one to each is enough, they take over half of its shared memory instead. A product does so too if it has
  // little to gain from overlapping the next: if it is long, or if its short tiles fill the device.
  const bool fills_device = plan.tile_n < tile.n && 8 * plan.work() > 7 * device.clusters[cluster.blocks()];
  if (plan.blocks_per_unit == 2 && (is_in_layer(gemm) || is_long(gemm, device) || fills_device) &&
      plan.work() <= device.clusters[cluster.blocks()]) {
    plan.blocks_per_unit = 1;
    fits(kExclusiveBytes, 2);
    plan.shared_bytes = kExclusiveBytes;
    size_grid(gemm, device, tile, plan);
  }
  if (plan.quantizes && (cluster.sharers() > 1 || plan.stages < kQuantizingWarps))
    return "it quantises only without multicast, and with a stage for each warp";
  plan_overlap(gemm, device, tile, plan);
  pace_residual(gemm, tile, plan);
  return nullptr;
}

}  // namespace fp8mm::cuda::sm90

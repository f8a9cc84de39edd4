#include "backends/cuda/sm90/plan.hpp"

#include "backends/cuda/driver.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

constexpr int kSharedBytes = 227 * 1024;                     // For one block, on every Hopper GPU.
constexpr int kHalfSharedBytes = (kSharedBytes - 1024) / 2;  // The driver keeps 1 KB for each block.
constexpr int kFewestStages = 3;
constexpr int kFewestSlots = 2;
constexpr int kPanelRows = 2048;  // About the side of the square of d that the whole device works on at once.
constexpr int kWidestTileK = 512;
// The time that memory would idle between two kernels, and how long before its end one should launch the
// next.
constexpr double kGapUs = 1.25, kLeadUs = 2.5;

// Divides `bytes` of shared memory. Returns whether the ring is deep enough.
bool lay_out(const Tile& tile, int split, int d_bytes, int bytes, Plan& plan) {
  plan.owned_chunks = static_cast<int>(divide_up(tile.chunks(), split));
  const int exchange =
      (split - 1) * plan.owned_chunks * tile.chunk_rows() * tile.n * static_cast<int>(sizeof(float));
  const int room = bytes - tile.control_bytes() - exchange, slot = tile.slot_bytes(d_bytes);
  // With slots for the whole tile the epilogue never waits for TMA, which is worth more than a deeper ring.
  plan.slots = std::clamp(plan.owned_chunks * tile.strips(), kFewestSlots, kMaxSlots);
  while (plan.slots > kFewestSlots && room - plan.slots * slot < kFewestStages * tile.stage_bytes())
    --plan.slots;
  plan.stages = std::min((room - plan.slots * slot) / tile.stage_bytes(), kMaxStages);
  plan.staging_offset = tile.control_bytes() + plan.stages * tile.stage_bytes();
  plan.exchange_offset = plan.staging_offset + plan.slots * slot;
  plan.shared_bytes = plan.exchange_offset + exchange;
  return plan.stages >= kFewestStages;
}

// With batch_invariant, every tile must cut k at the same places, whatever m is. Splitting slows large m, so
// it is kept for weights that would leave most of the device idle.
int64_t invariant_share(const Gemm& gemm, const Device& device) {
  constexpr int kMostParts = 4, kShortestPart = 2 * kWidestTileK;
  const int64_t parts = std::min(device.units * 3 / 4 / divide_up(gemm.n, kMmaN), gemm.k / kShortestPart);
  return round_up(divide_up(gemm.k, std::clamp<int64_t>(parts, 1, kMostParts)), kWidestTileK);
}

const char* split_k(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  plan.k_tiles = static_cast<int>(divide_up(gemm.k, tile.k));
  plan.k_share = static_cast<int>(gemm.batch_invariant ? invariant_share(gemm, device) / tile.k
                                                       : divide_up(plan.k_tiles, plan.cluster.split));
  if (divide_up(plan.k_tiles, plan.k_share) == plan.cluster.split) return nullptr;
  return gemm.batch_invariant ? "batch_invariant splits this k another way"
                              : "k is too short to split that way";
}

const char* size_grid(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  const Cluster& cluster = plan.cluster;
  const int64_t work_m = divide_up(gemm.m, tile.m * cluster.m),
                work_n = divide_up(gemm.n, tile.n * cluster.n);
  if (work_m * work_n > INT32_MAX / 2) return "there are too many tiles";
  int resident = device.clusters[cluster.blocks()] * plan.blocks_per_unit;
  if (resident == 0) return "the device has no room for its cluster";
  if (gemm.max_sms && gemm.max_sms < device.units)
    resident = std::min(resident, gemm.max_sms / cluster.blocks());
  if (resident == 0) return "max_sms is smaller than its cluster";
  plan.work_m = static_cast<int>(work_m);
  plan.work_n = static_cast<int>(work_n);
  // The fewest clusters that need no more rounds, so that the last round is as full as the others.
  plan.clusters = static_cast<int>(divide_up(work_m * work_n, divide_up(work_m * work_n, resident)));
  plan.panel = std::clamp(kPanelRows / (tile.m * cluster.m), 1, plan.work_m);
  return nullptr;
}

// Times the start of this kernel's reads against the end of the previous one's, taking that to be like this
// one.
void plan_overlap(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  const int64_t b_rows = std::min(divide_up(plan.clusters, plan.panel) * plan.cluster.n * tile.n, gemm.n);
  const double k_tile_us = static_cast<double>(b_rows * plan.cluster.split * tile.k) / device.bytes_per_us;
  const auto k_tiles_in = [&](double us, int most) {
    return static_cast<int>(std::min<double>(us / k_tile_us + 0.5, most));
  };
  // TMA serves a block's requests in order, so too many early ones would hold up the first rows of a.
  const int most = std::max(6 / tile.slices(), 1);
  plan.prefetched = gemm.constant_weights ? 0 : k_tiles_in(kGapUs, most);
  plan.early = gemm.constant_weights ? std::max(k_tiles_in(kLeadUs, plan.stages), 1) : 0;
  plan.lead = k_tiles_in(kLeadUs, 2 * most);
  plan.stream_b = plan.work_m == 1;
}

}  // namespace

bool can_form(const Tile& tile, Cluster cluster) {
  Plan plan;
  return tile.m % (cluster.n * kSwizzleRows) == 0 &&
         lay_out(tile, cluster.split, sizeof(float), kSharedBytes, plan);
}

const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Cluster cluster, Plan& plan) {
  plan.cluster = cluster;
  plan.a_rows = cluster.n == 1 ? static_cast<int>(std::min<int64_t>(gemm.m, tile.m)) : tile.m;
  const int d_bytes = bytes_of(gemm.d.type);
  plan.blocks_per_unit =
      tile.pairs_up() && lay_out(tile, cluster.split, d_bytes, kHalfSharedBytes, plan) ? 2 : 1;
  if (plan.blocks_per_unit == 1) lay_out(tile, cluster.split, d_bytes, kSharedBytes, plan);
  if (const char* refusal = split_k(gemm, device, tile, plan)) return refusal;
  if (const char* refusal = size_grid(gemm, device, tile, plan)) return refusal;
  plan_overlap(gemm, device, tile, plan);
  return nullptr;
}

}  // namespace fp8mm::cuda::sm90

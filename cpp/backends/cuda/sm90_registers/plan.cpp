#include "backends/cuda/sm90_registers/plan.hpp"

#include <bit>
#include <numeric>
#include <utility>

#include "backends/cuda/overlap.hpp"
#include "backends/cuda/tma.hpp"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::cuda::sm90_registers {
namespace {

constexpr int kSharedBytes = 227 * 1024;   // For one block, on every Hopper GPU.
constexpr int kFewestStages = kCopyWarps;  // See count_copy_warps().
constexpr int kPanelRows = 2048;  // About the side of the square of d that the whole device works on at once.
constexpr int64_t kLargestDimension = int64_t{1} << 30;  // Coordinates are 32-bit, and tiles hang over edges.
constexpr int kExclusiveBytes = 150 * 1024;  // Enough to keep a second block off a multiprocessor.

// A scale that doesn't vary along k multiplies the finished sums, so its blocks may have any height.
bool varies_along_k(const Scale& scale) { return scale.block_cols != FP8MM_WHOLE; }

const char* refuse(const Gemm& gemm, const Tile& tile) {
  const auto is_native = [](fp8mm_type type) { return type == FP8MM_E4M3 || type == FP8MM_E5M2; };
  if (!is_native(gemm.b.type)) return "b is neither e4m3 nor e5m2";
  if (!tile.weight_only() && !is_native(gemm.a.type)) return "a is neither e4m3 nor e5m2";
  if (tile.weight_only() && gemm.a.type != tile.input)
    return tile.input == FP8MM_BFLOAT16 ? "a is not bfloat16" : "a is not float16";
  if (gemm.k == 0) return "k is 0";
  if (std::max({gemm.m, gemm.n, gemm.k}) > kLargestDimension) return "a dimension is over 2^30";
  for (const Scale* scale : {&gemm.a_scale, &gemm.b_scale}) {
    if (varies_along_k(*scale) && scale->block_cols % kStepK != 0)
      return "the blocks' width is not a multiple of 32";
  }
  if (tile.sums_in_place() && varies_along_k(gemm.b_scale)) {
    if (tile.input != FP8MM_BFLOAT16) return "it takes block scales only beside a bfloat16 a";
    if (gemm.b_scale.block_cols % tile.k() != 0 && gemm.b_scale.values.type != FP8MM_E8M0)
      return "the blocks' width is not a multiple of 64, and their scales are not e8m0";
  }
  // Weight-only tiles add in different orders, so only one may serve batch_invariant. This one loses the
  // least speed, both on few rows and on many.
  constexpr int kInvariantRows = 64;
  const bool may_serve = !gemm.batch_invariant || !tile.weight_only() || tile.m == kInvariantRows;
  return may_serve ? nullptr : "batch_invariant keeps to the tile of 64 rows";
}

Divisor divisor(uint32_t value) {
  const int shift = std::bit_width(value - 1);
  return {static_cast<uint32_t>(divide_up(int64_t{1} << (31 + shift), value)), shift};
}

ScaleBlocks blocks_of(const Scale& scale, int64_t k, const Tile& tile, const Plan& plan) {
  const Matrix& values = scale.values;
  const int bytes = bytes_of(values.type);
  const bool packed = scale.block_cols == kStepK && k % (tile.k() << plan.folded) == 0 && bytes != 2 &&
                      has_aligned_rows(values, tile.steps() * bytes);
  return {divisor(scale.block_rows), divisor(scale.block_cols), values.batch_stride * bytes,
          values.row_stride * bytes, values.col_stride * bytes, packed};
}

void plan_slices(const Gemm& gemm, const Tile& tile, Plan& plan) {
  plan.scales_weights = tile.goes_by_steps() && tile.input == FP8MM_BFLOAT16 &&
                        varies_along_k(gemm.b_scale) && gemm.b_scale.values.type == FP8MM_E8M0;
  // Only some tiles make use of this, and it changes how they round.
  plan.rows_share_scales =
      !gemm.batch_invariant &&
      (gemm.b_scale.values.row_stride == 0 || (!plan.ups_in_thread() && gemm.b_scale.block_rows % 2 == 0));
  int slice = plan.scales_weights ? kStepK : tile.k();
  for (const Scale* scale : {&gemm.a_scale, &gemm.b_scale}) {
    if (varies_along_k(*scale)) slice = std::gcd(slice, scale->block_cols);
  }
  plan.slice_steps = slice / kStepK;
  plan.scales_slices = scales_vary_along_k(gemm);
  plan.a_blocks = blocks_of(gemm.a_scale, gemm.k, tile, plan);
  plan.b_blocks = blocks_of(gemm.b_scale, gemm.k, tile, plan);
  plan.packed_e8m0 = plan.b_blocks.packed && gemm.b_scale.values.type == FP8MM_E8M0 &&
                     (tile.weight_only() || (plan.a_blocks.packed && gemm.a_scale.values.type == FP8MM_E8M0));
}

// The blocks take the warps in turn. Two warps that hold gates and their ups stay together.
void choose_owners(const Tile& tile, Plan& plan) {
  const int warps = kMathWarps >> plan.folded;
  const int warp_bytes = (plan.ways() - 1) * kWarpCols * tile.m * bytes_of(FP8MM_FLOAT32);
  uint8_t owned[kMaxCluster] = {};
  for (int warp = 0; warp < kMathWarps; ++warp) {
    const auto block = static_cast<uint8_t>((warp >> plan.ups_in_next_warp) % plan.split);
    plan.owners[warp] = warp < warps ? Owner{block, owned[block]++} : plan.owners[warp - warps];
  }
  for (int block = 0; block < kMaxCluster; ++block) plan.inbox_bytes[block] = owned[block] * warp_bytes;
}

// Divides `bytes` of shared memory. Returns whether the ring is long enough.
bool lay_out(const Tile& tile, int bytes, Plan& plan) {
  constexpr int kOverread = 4;  // The last word of an unaligned row may lie past its stage.
  choose_owners(tile, plan);
  const int inbox = plan.inbox_bytes[0];  // No block receives more.
  const int scales = plan.scales_slices ? tile.scale_floats() * bytes_of(FP8MM_FLOAT32) : 0;
  plan.stage_bytes = tile.a_bytes() + (tile.n >> plan.folded) *
                                          (is_unaligned(plan.layout) ? tile.unaligned_pitch() : tile.k());
  plan.stages =
      std::min((bytes - tile.control_bytes() - inbox - kOverread) / (plan.stage_bytes + scales), kMaxStages);
  if (plan.folded) plan.stages -= plan.stages % 2;  // Each place in the ring then belongs to one group.
  plan.scales_offset = tile.control_bytes() + plan.stages * plan.stage_bytes;
  plan.inbox_offset = plan.scales_offset + plan.stages * scales;
  plan.shared_bytes = plan.inbox_offset + inbox + kOverread;
  return plan.stages >= kFewestStages;
}

// A copy warp awaits a phase of a stage's barrier by its parity, so it must know that the phase before has
// ended. It learns that from the stages that it filled earlier, as they are freed in order. But the groups of
// a folded tile free theirs independently, so in a short ring each needs a copy warp of its own.
int count_copy_warps(const Plan& plan) {
  if (!plan.scales_slices && !is_unaligned(plan.layout)) return 0;
  return plan.folded && plan.stages < 2 * kCopyWarps ? 2 : kCopyWarps;
}

const char* size_grid(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  const int64_t row_tiles = count_row_tiles(gemm, tile.m),
                col_tiles = divide_up(gemm.n, tile.n << plan.paired >> plan.folded);
  if (static_cast<double>(row_tiles) * col_tiles > kMaxBlocks) return "there are too many tiles";
  plan.row_tiles = static_cast<int>(row_tiles);
  plan.col_tiles = static_cast<int>(col_tiles);
  const int64_t sharing = divide_up(gemm.m, tile.m * (gemm.grouped() ? gemm.batch : 1));
  plan.panel = static_cast<int>(std::min<int64_t>(sharing, kPanelRows / tile.m));
  // Under a gate, neighbouring tiles share each cache line of column-major weights.
  plan.stream_weights = sharing == 1 && (gemm.batch == 1 || gemm.b.batch_stride) && !plan.ups_in_next_warp;

  const bool limited = gpu::is_limited(gemm, device);
  if (plan.split > 1) {
    plan.clusters = plan.tiles();
    if (device.clusters[plan.split] == 0) return "the device has no room for its cluster";
    return limited && plan.clusters > gemm.max_sms / plan.split ? "max_sms rules out splitting k" : nullptr;
  }
  const int resident = plan.paired ? std::min(device.clusters[2], (limited ? gemm.max_sms : device.units) / 2)
                       : limited   ? gemm.max_sms
                                   : device.units * plan.blocks_per_unit;
  if (resident == 0) return "max_sms or the device leaves no room for a pair of blocks";
  // The fewest blocks that need no more rounds, so that the last round is as full as the others.
  plan.clusters = gemm.routing.sizes.type
                      ? std::min(resident, plan.tiles())
                      : static_cast<int>(divide_up(plan.tiles(), divide_up(plan.tiles(), resident)));
  return nullptr;
}

void plan_overlap(const Gemm& gemm, const Device& device, const Tile& tile, Plan& plan) {
  const double stage_us = 1.0 * divide_up(plan.clusters, plan.panel) * (plan.split << plan.paired) *
                          (tile.n >> plan.folded) * tile.k() / device.bytes_per_us;
  const auto stages_in = [&](double us) {
    return static_cast<int>(std::clamp<double>(us / stage_us + 0.5, 1, plan.stages));
  };
  const bool can_start = !gemm.routing.sizes.type && !is_unaligned(plan.layout);
  plan.early = can_start && gemm.constant_weights ? stages_in(kEarlyUs) : 0;
  plan.prefetched = can_start && !gemm.constant_weights ? stages_in(kPrefetchUs) : 0;
  // The next kernel's first requests should follow this one's last, which come a ring's length from the end.
  // The stages of a folded tile are short, so it needs more of them for the next kernel to set up.
  plan.lead = plan.early ? plan.stages * 3 / 2 : plan.stages + (plan.folded ? 4 : 1);
}

}  // namespace

std::optional<Layout> layout_of(const Matrix& b, int64_t rows, int64_t cols, const Tile& tile) {
  if (fits_tma(b, rows, cols)) return Layout::kRowMajor;
  Matrix transposed = b;
  std::swap(transposed.row_stride, transposed.col_stride);
  if (fits_tma(transposed, cols, rows)) return Layout::kColumnMajor;
  if (tile.narrow() && b.col_stride == 1) return Layout::kUnalignedRows;
  if (tile.narrow() && b.row_stride == 1) return Layout::kUnalignedColumns;
  return std::nullopt;
}

bool can_follow(const Tile& tile, Schedule schedule) {
  Plan plan{};
  plan.split = schedule.split;
  plan.folded = schedule.folded;
  return !(tile.narrow() ? schedule.paired : schedule.folded) &&
         !(schedule.folded && tile.blocks_per_unit() == 1) && lay_out(tile, kSharedBytes, plan);
}

const char* make_plan(const Gemm& gemm, const Device& device, const Tile& tile, Schedule schedule,
                      Plan& plan) {
  const int split = schedule.split;
  if (const char* refusal = refuse(gemm, tile)) return refusal;
  plan.formats = (gemm.a.type == FP8MM_E5M2) + 2 * (gemm.b.type == FP8MM_E5M2);
  const std::optional<Layout> layout = layout_of(gemm.b, gemm.n, gemm.k, tile);
  if (!layout) return "the matrices of b lie 2^40 bytes or more apart, even in a copy";
  plan.layout = *layout;
  plan.gated = is_gated(gemm.epilogue.activation);
  plan.ups_in_next_warp = plan.gated && is_by_column(plan.layout);
  if (plan.ups_in_next_warp && (is_unaligned(plan.layout) || gemm.d_cols() % kTmaAlignment != 0))
    return "it fuses a gate on column-major weights only if the gates and the ups are 16-byte aligned";
  plan.folded = schedule.folded;
  if (plan.folded && (plan.gated || plan.layout != Layout::kRowMajor))
    return "it folds its tile only on aligned rows of weights, without a gate";
  plan.to_second_half = plan.gated ? static_cast<int>(gemm.n - tile.n) / 2 : plan.folded ? -tile.n / 2 : 0;
  plan_slices(gemm, tile, plan);
  const auto has_whole_packets = [](const Matrix& matrix) {
    return bytes_of(matrix.type) == 2 && has_aligned_rows(matrix);
  };
  const Matrix& residual = gemm.epilogue.residual;
  plan.whole_packets = has_whole_packets(gemm.d) && (!residual.type || has_whole_packets(residual));
  plan.plain = plan.whole_packets && !residual.type && (plan.gated || !gemm.epilogue.activation) &&
               gemm.d.row_stride >= 0 && gemm.d.row_stride < kLargestDimension;

  const int64_t k_tiles = divide_up(gemm.k, tile.k() << plan.folded);
  if (split > 1 && gemm.batch_invariant) return "batch_invariant rules out splitting k";
  if (split > k_tiles) return "k is too short to split that way";
  plan.split = split;
  plan.paired = schedule.paired;
  for (int i = 0; i <= split; ++i) plan.k_tiles[i] = static_cast<int>(k_tiles * i / split) << plan.folded;

  const bool pairs_up =
      tile.blocks_per_unit() == 2 && lay_out(tile, (kSharedBytes - kReservedSharedBytes) / 2, plan);
  if (!pairs_up && !lay_out(tile, kSharedBytes, plan)) return "it lacks shared memory";
  plan.blocks_per_unit = pairs_up ? 2 : 1;
  plan.a_box_rows = plan.paired ? tile.m : static_cast<int>(std::min<int64_t>(gemm.m, tile.m));
  plan.tma_bytes = plan.a_box_rows * tile.k() * bytes_of(tile.input) +
                   (is_unaligned(plan.layout) ? 0 : (tile.n >> plan.folded) * tile.k());
  if (const char* refusal = size_grid(gemm, device, tile, plan)) return refusal;
  // Two folded blocks may land on one multiprocessor while others stay idle. A long product loses more
  // by that than it gains by overlapping the next, so if one block on each is enough, it leaves no room for
  // two.
  if (pairs_up && plan.folded && !gemm.grouped() && is_long(gemm, device) &&
      plan.clusters <= device.clusters[split]) {
    lay_out(tile, kExclusiveBytes, plan);
    plan.blocks_per_unit = 1;
  }
  plan.copy_warps = count_copy_warps(plan);
  plan_overlap(gemm, device, tile, plan);
  return nullptr;
}

}  // namespace fp8mm::cuda::sm90_registers

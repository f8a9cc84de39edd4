// A schedule is the number of blocks that split k.
#include "backends/cuda/sm80/table.hpp"

#include <utility>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/formats.hpp"
#include "backends/cuda/sm80/cost.hpp"
#include "backends/cuda/sm80/instances.hpp"
#include "backends/cuda/sm80/parts.hpp"
#include "backends/gpu/rounds.hpp"
#include "backends/gpu/split_k.hpp"

namespace fp8mm::cuda::sm80 {
namespace {

constexpr int kSplits[] = {1, 2, 3, 4, 5, 6, 8, 12};

Kernel::Description describe(const Instance& instance) {
  Kernel::Description description{instance.name, instance.tile.m, instance.tile.n, instance.tile.k};
  for (const int split : kSplits) description.schedules.push_back("split" + std::to_string(split));
  description.takes =
      kBatch | kGroups | kBlockScales | kMaskedGroups | kGatheredRows | kActivation | kGate | kResidual;
  if (instance.tile.block_scales) description.needs = kBlockScales;
  if (instance.tile.weight_only()) description.needs = kWeightOnly;
  return description;
}

const char* refuse(const Gemm& gemm, const Tile& tile, int split) {
  if (const char* refusal = refuse_formats(gemm, tile.a_format)) return refusal;
  const bool varying = scales_vary_along_k(gemm);
  if (varying && !tile.block_scales) return "it is for row or tensor scales";
  if (!varying && tile.block_scales && !tile.weight_only()) return "it is for scales that vary along k";
  for (const int32_t width : {gemm.a_scale.block_cols, gemm.b_scale.block_cols}) {
    if (width != kScaleCols && width != FP8MM_WHOLE) return "a scale's blocks are not 128 columns wide";
  }
  if (gemm.k * bytes_of(gemm.a.type) > INT32_MAX) return "it counts a row's bytes in 32 bits";
  if (count_tiles(gemm, tile.m, tile.n) > INT32_MAX) return "it counts tiles in 32 bits";
  // A generation's kernels that don't split k all add their steps in the same order, and so give the same
  // bits.
  if (gemm.batch_invariant && tile.warps_k > 1) return "batch_invariant rules out splitting k";
  if (split > 1 && count_tiles(gemm, kPartRows, kPartCols) > INT32_MAX) return "it counts tiles in 32 bits";
  return refuse_split(gemm, split);
}

class MmaKernel final : public GpuKernel {
 public:
  explicit MmaKernel(const Instance& instance)
      : GpuKernel(describe(instance)), tile_(instance.tile), function_(instance.function) {}

  bool runs_on(const Device& device) const override {
    return capability(device) >= static_cast<int>(tile_.generation) &&
           device.shared_bytes >= tile_.shared_bytes(tile_.block_scales);
  }

  bool is_superseded_on(const Device& device) const override {
    if (tile_.weight_only()) return runs_hopper_kernels(device);
    const bool runs_ada_kernels = FP8MM_HAS_SM89 && capability(device) >= static_cast<int>(Generation::kAda);
    return runs_hopper_kernels(device) || (tile_.generation == Generation::kAmpere && runs_ada_kernels);
  }

  bool can_read(const Matrix& operand, int64_t, int64_t) const override {
    return has_aligned_rows(operand) && std::in_range<uint32_t>(operand.row_stride * bytes_of(operand.type));
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const override {
    const int split = kSplits[schedule];
    if (const char* refusal = refuse(gemm, tile_, split)) return {refusal};
    return {.microseconds = microseconds(gemm, device, tile_, split),
            .scratch_bytes = scratch_for_parts(gemm, split)};
  }

  Status preload(const Device& device) const override {
    const Status status = load_add_parts();
    return status.ok() ? permit_.ensure({function_}, device) : status;
  }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const override {
    Status status = permit_.ensure({function_}, device);
    if (!status.ok()) return status;
    const int split = kSplits[schedule];
    status = multiply(gemm, split, device, stream);
    return status.ok() && split > 1 ? add_parts(gemm, split, device, stream) : status;
  }

  Status multiply(const Gemm& gemm, int split, const Device& device, void* stream) const {
    const dim3 grid(grid_size(count_tiles(gemm, tile_.m, tile_.n), gemm.max_sms), split);
    int shared_bytes = tile_.shared_bytes(scales_vary_along_k(gemm));
    // Blocks that start while the previous kernel runs would crowd onto the multiprocessors that it left
    // idle.
    if (has_clusters(device) && std::cmp_less_equal(int64_t{grid.x} * split, device.units))
      shared_bytes = std::max(shared_bytes, device.shared_bytes / 2 + 1);
    return cuda::launch({function_, grid, dim3(tile_.threads()), kNoCluster, shared_bytes}, &gemm, device,
                        stream);
  }

  const Tile tile_;
  const void* const function_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<MmaKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::sm80

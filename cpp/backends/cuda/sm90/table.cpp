#include "backends/cuda/sm90/table.hpp"

#include <utility>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/sm90/cost.hpp"
#include "backends/cuda/sm90/instances.hpp"
#include "backends/cuda/sm90/params.hpp"
#include "backends/cuda/sm90/support.hpp"
#include "backends/cuda/tma.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

// The schedules, of which each kernel offers those that fit its tile.
constexpr Cluster kClusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 4, 1}, {2, 2, 1}, {1, 1, 2},
                                 {1, 1, 3}, {1, 1, 4}, {1, 1, 5}, {1, 1, 8}, {2, 1, 2}};
// The loader's masks for multicast cover no other sizes.
static_assert(std::ranges::all_of(kClusters,
                                  [](Cluster each) { return 4 % each.m == 0 && 4 % each.n == 0; }));

std::vector<Cluster> clusters_for(const Tile& tile) {
  std::vector<Cluster> clusters;
  std::ranges::copy_if(kClusters, std::back_inserter(clusters),
                       [&](Cluster cluster) { return can_form(tile, cluster); });
  return clusters;
}

Kernel::Description describe(const Instance& instance) {
  const Tile& tile = instance.tile;
  const auto as_called = [&](int m, int n) { return tile.transposed ? std::pair(n, m) : std::pair(m, n); };
  const auto [tile_m, tile_n] = as_called(tile.m, tile.n);
  Kernel::Description description{instance.name, tile_m, tile_n, tile.k, tile.fast};
  for (const Cluster& cluster : clusters_for(tile)) {
    const auto [m, n] = as_called(cluster.m, cluster.n);
    description.schedules.push_back(std::to_string(m) + "x" + std::to_string(n) + "x" +
                                    std::to_string(cluster.split));
  }
  description.takes =
      kActivation | kResidual | (tile.sparse() ? 0 : kBatch | kGroups | kMaskedGroups | kSaturation);
  if (tile.can_gate()) description.takes |= kGate;
  if (tile.can_write_fp8()) description.takes |= kFp8Result;
  if (tile.can_write_sparse()) description.takes |= kSparseResult;
  if (tile.sparse()) description.needs = tile.transposed ? kSparseA : kSparseB;
  if (tile.block_scales() || tile.takes_sparse_scales()) description.takes |= kBlockScales;
  if (tile.can_quantize()) description.takes |= kPrologue;
  if (tile.can_gather()) description.takes |= kGatheredRows;
  return description;
}

// One problem's plan and parameters.
class HopperLauncher final : public Launcher {
 public:
  HopperLauncher(const GpuKernel& kernel, const Instance& instance, const Gemm& gemm, const Plan& plan)
      : kernel_(kernel), instance_(instance), builder_(gemm, instance.tile, plan) {}

  Status launch(const Gemm& gemm, const Device& device, void* stream) override {
    const DeviceScope scope(device.index);
    Status status = scope.status().ok() ? kernel_.preload(device) : scope.status();
    if (status.ok()) status = builder_.update(oriented(gemm, instance_.tile));
    if (!status.ok()) return status;
    const Plan& plan = builder_.params().plan;
    const Cluster& cluster = plan.cluster;
    const dim3 grid(plan.clusters * cluster.n, cluster.m, cluster.split);
    const dim3 shape = cluster.blocks() > 1 ? dim3(cluster.n, cluster.m, cluster.split) : kNoCluster;
    return cuda::launch(
        {instance_.function, grid, dim3(instance_.tile.threads(plan.quantizes)), shape, plan.shared_bytes},
        &builder_.params(), device, stream);
  }

 private:
  const GpuKernel& kernel_;
  const Instance& instance_;
  ParamsBuilder builder_;
};

class HopperKernel final : public GpuKernel {
 public:
  explicit HopperKernel(const Instance& instance)
      : GpuKernel(describe(instance)),
        instance_(instance),
        clusters_(clusters_for(instance.tile)),
        factors_(factors_of(instance.name)) {}

  bool runs_on(const Device& device) const override { return device.architecture == "sm90"; }

  bool can_read(const Matrix& operand, int64_t rows, int64_t cols) const override {
    return fits_tma(operand, rows, cols);
  }

  Estimate estimate(const Gemm& given, const Device& device, int schedule) const override {
    const Tile& tile = instance_.tile;
    if (const char* refusal = refuse(given, tile)) return {refusal};
    const Gemm gemm = oriented(given, tile);
    Plan plan;
    if (const char* refusal = make_plan(gemm, device, tile, clusters_[schedule], plan)) return {refusal};
    return {.microseconds = microseconds(gemm, device, tile, plan, factors_)};
  }

  std::unique_ptr<Launcher> prepare(const Gemm& given, const Device& device, int schedule) const override {
    const Gemm gemm = oriented(given, instance_.tile);
    Plan plan;
    make_plan(gemm, device, instance_.tile, clusters_[schedule], plan);
    return std::make_unique<HopperLauncher>(*this, instance_, gemm, plan);
  }

  Status preload(const Device& device) const override { return permit_.ensure({instance_.function}, device); }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const override {
    return prepare(gemm, device, schedule)->launch(gemm, device, stream);
  }

  const Instance instance_;
  const std::vector<Cluster> clusters_;
  const Factors factors_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<HopperKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::sm90

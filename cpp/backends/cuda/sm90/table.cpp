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
  description.takes = tile.sparse() ? 0 : kBatch | kGroups;
  if (tile.sparse()) description.needs = tile.transposed ? kSparseA : kSparseB;
  if (tile.kind == Kind::kBlock) description.needs = kBlockScales;
  return description;
}

class HopperKernel final : public GpuKernel {
 public:
  explicit HopperKernel(const Instance& instance)
      : GpuKernel(describe(instance)),
        tile_(instance.tile),
        function_(instance.function),
        clusters_(clusters_for(tile_)) {}

  bool runs_on(const Device& device) const override { return device.architecture == "sm90"; }

  bool can_read(const Matrix& operand, int64_t rows, int64_t cols) const override {
    return fits_tma(operand, rows, cols);
  }

  Estimate estimate(const Gemm& given, const Device& device, int schedule) const override {
    if (const char* refusal = refuse(given, tile_)) return {refusal};
    const Gemm gemm = oriented(given, tile_);
    Plan plan;
    if (const char* refusal = make_plan(gemm, device, tile_, clusters_[schedule], plan)) return {refusal};
    return {.microseconds = microseconds(gemm, device, tile_, plan)};
  }

  Status preload(const Device& device) const override { return permit_.ensure({function_}, device); }

 private:
  Status enqueue(const Gemm& given, const Device& device, int schedule, void* stream) const override {
    const Gemm gemm = oriented(given, tile_);
    Status status = preload(device);

    Plan plan;
    const Cluster& cluster = clusters_[schedule];
    make_plan(gemm, device, tile_, cluster, plan);
    Params params;
    if (status.ok()) status = make_params(gemm, tile_, plan, params);
    if (!status.ok()) return status;
    const dim3 grid(plan.clusters * cluster.n, cluster.m, cluster.split);
    const dim3 shape = cluster.blocks() > 1 ? dim3(cluster.n, cluster.m, cluster.split) : kNoCluster;
    return cuda::launch({function_, grid, dim3(tile_.threads()), shape, plan.shared_bytes}, &params, device,
                        stream);
  }

  const Tile tile_;
  const void* const function_;
  const std::vector<Cluster> clusters_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<HopperKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::sm90

#include "backends/cuda/sm90/cost.hpp"

#include "backends/cuda/driver.hpp"

namespace fp8mm::cuda::sm90 {

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan) {
  const double rounds = divide_up(plan.work_m * plan.work_n, plan.clusters) *
                        divide_up(plan.clusters * plan.cluster.blocks(), device.units);
  const double slice = std::max({tile.m * tile.n / 32.0 *
                                     (tile.fast          ? 1
                                      : tile.groups == 1 ? 1.3
                                                         : 1.08),
                                 (tile.m + tile.n) * 128 / 72.0, 200.0}) +
                       (tile.m / 1.0 / plan.cluster.n + tile.n / 1.0 / plan.cluster.m) * 0.2;
  const double own = rounds *
                     (plan.k_share * tile.slices() * slice + 800 + tile.m * tile.n / 30.0 +
                      (plan.cluster.split > 1) * (400 + tile.m * tile.n / 8.0)) /
                     1700;
  const double memory = (gemm.n + gemm.m) * gemm.k / device.bytes_per_us / 0.9;
  return 1.5 + std::max(own, memory) + 0.2 * std::min(own, memory) + 0.03 * plan.cluster.blocks();
}

}  // namespace fp8mm::cuda::sm90

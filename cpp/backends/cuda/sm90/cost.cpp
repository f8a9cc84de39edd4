#include "backends/cuda/sm90/cost.hpp"

#include <cmath>

#include "backends/cuda/driver.hpp"

namespace fp8mm::cuda::sm90 {

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan) {
  const double rounds = divide_up(plan.work(), plan.clusters) *
                        (plan.clusters > device.clusters[plan.cluster.blocks()] ? 2 : 1);
  const double slice = std::max({tile.m * tile.n / (tile.sparse() ? 56.0 : 32.0) *
                                     (tile.fast          ? 1
                                      : tile.groups == 1 ? 1.7
                                                         : 1.08),
                                 tile.stage_bytes() / tile.slices() / 76.0, 150.0});
  const double own =
      rounds *
      (divide_up(plan.k_tiles[plan.cluster.split], plan.cluster.split) * tile.slices() * slice + 600 +
       tile.m * tile.n / 30.0 + (plan.cluster.split > 1) * (400 + tile.m * tile.n / 8.0)) /
      1700;
  const double memory = (gemm.n + gemm.m) * gemm.k * gemm.batch / device.bytes_per_us / 0.9;
  return 1.5 + std::max(own, memory) + 0.2 * std::min(own, memory) + 0.03 * plan.cluster.blocks();
}

}  // namespace fp8mm::cuda::sm90

// The tiles that a block works through. Each warp follows the list on its own, so none waits to be told.
#pragma once

#include "backends/cuda/sm90/block.cuh"

namespace fp8mm::cuda::sm90 {

struct Work {
  Origin at;
  int matrix;     // The index in the batch, or the group's.
  int end_row;    // Where the rows of d, or of the group, end.
  bool leftover;  // The tile lies past the last group: it has no k tiles, and writes zeros.
};

template <class C>
class TileScheduler {
 public:
  // Without groups, the scheduler is ready at once.
  __device__ explicit TileScheduler(const Block<C>& block)
      : block_(block),
        index_(blockIdx.x >> exponent_of(block.plan.cluster.n)),
        count_(block.plan.work()),
        first_leftover_(count_) {}

  __device__ void await_groups() {
    if (!groups()) return;
    block_.control().groups_ready.wait(0);
    first_leftover_ = starts()[groups()].tile * across();
    count_ = starts()[groups() + 1].tile * across();
  }

  __device__ bool done() const { return index_ >= count_; }
  __device__ bool is_last() const { return index_ + block_.plan.clusters >= count_; }
  __device__ void advance() { index_ += block_.plan.clusters; }
  __device__ int k_tiles() const { return index_ < first_leftover_ ? block_.k_tiles() : 0; }
  __device__ Work work() const { return groups() ? in_groups() : in_batch(); }

  // One warp runs this, once the previous kernel has ended. The leftover rows count as one more group.
  __device__ void tabulate_groups(int lane) const {
    const int rows = d_rows(), rest = block_.plan.zero_rest ? rows : 0;
    const int most = block_.plan.masked ? INT32_MAX : rows;
    Start total{0, 0};
    if (lane == 0) starts()[0] = total;
    for (int group = lane; group - lane <= groups(); group += kWarpThreads) {
      const int size = group < groups() ? load_count(block_.params.group_sizes, group, rows) : rest;
      const int end = running_sum(size, total.row, most, lane);
      const int before = __shfl_up_sync(~0u, end, 1);
      const int tiles = (end - (lane ? before : total.row) + height() - 1) / height();
      const Start next{end, running_sum(tiles, total.tile, INT32_MAX, lane)};
      if (group <= groups()) starts()[group + 1] = next;
      total = {__shfl_sync(~0u, next.row, kWarpThreads - 1), __shfl_sync(~0u, next.tile, kWarpThreads - 1)};
    }
    block_.control().groups_ready.arrive();
  }

 private:
  // Where a group begins, in rows and in clusters' worth of them.
  struct Start {
    int row, tile;
  };

  __device__ static int running_sum(uint32_t value, uint32_t before, uint32_t limit, int lane) {
#pragma unroll
    for (int step = 1; step < kWarpThreads; step *= 2) {
      const uint32_t earlier = __shfl_up_sync(~0u, value, step);
      value = min(value + (lane >= step ? earlier : 0), limit);
    }
    return min(before + value, limit);
  }

  __device__ int groups() const { return block_.plan.groups; }
  __device__ Start* starts() const {
    return reinterpret_cast<Start*>(block_.shared + block_.plan.groups_offset);
  }
  __device__ int d_rows() const { return block_.extent().row; }
  __device__ int across() const { return C::place({block_.plan.work_m, block_.plan.work_n}).col; }
  __device__ int height() const {
    return C::place({block_.plan.cluster.m * C::kM, block_.plan.cluster.n * C::kN}).row;
  }

  __device__ Origin own_tile(int m, int n) const {
    const Cluster& cluster = block_.plan.cluster;
    return {(m * cluster.m + block_.rank_m()) * C::kM, (n * cluster.n + block_.rank_n()) * C::kN};
  }

  // Odd panels run backwards, so each starts on the rows of b that the one before left in the cache.
  __device__ Work in_batch() const {
    const Plan& plan = block_.plan;
    const uint32_t per_matrix = plan.work_m * plan.work_n, per_panel = plan.panel * plan.work_n;
    const int matrix = plan.batch > 1 ? index_ / per_matrix : 0;
    const uint32_t index = index_ - matrix * per_matrix, panel = index / per_panel,
                   within = index % per_panel;
    const uint32_t height = min(plan.panel, plan.work_m - static_cast<int>(panel) * plan.panel);
    const int n = panel % 2 ? plan.work_n - 1 - within / height : within / height;
    return {own_tile(panel * plan.panel + within % height, n), matrix, d_rows(), false};
  }

  __device__ Work in_groups() const {
    int group = 0;
#pragma unroll 1
    for (int step = 1 << (31 - __clz(groups())); step > 0; step /= 2) {
      if (group + step <= groups() && starts()[group + step].tile * across() <= index_) group += step;
    }
    const Start start = starts()[group], end = starts()[group + 1];
    const uint32_t within = index_ - start.tile * across(), height = end.tile - start.tile;
    Origin at = C::kTransposed ? own_tile(within / height, within % height)
                               : own_tile(within % height, within / height);
    if (block_.plan.masked) return {at, group, end.row - start.row, false};
    (C::kTransposed ? at.n : at.m) += start.row;
    return {at, group, end.row, group == groups()};
  }

  const Block<C>& block_;
  int index_, count_, first_leftover_;
};

}  // namespace fp8mm::cuda::sm90

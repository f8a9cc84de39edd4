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
  __device__ void advance(int tiles = 1) { index_ += tiles * block_.plan.clusters; }
  // Leftover tiles have none, and come after all others.
  __device__ bool has_stages() const { return index_ < first_leftover_; }
  __device__ int k_tiles() const { return has_stages() ? block_.k_tiles() : 0; }
  template <bool MayHaveGroups = true>
  __device__ Work work() const {
    return MayHaveGroups && groups() ? in_groups() : in_batch();
  }

  // One warp runs this, once the previous kernel has ended. The leftover rows count as one more group. The
  // whole block waits for the table, so each lane takes a run of groups, and the warp adds across its lanes
  // only twice.
  __device__ void tabulate_groups(int lane) const {
    const int run = groups() / kWarpThreads + 1, first = lane * run, count = min(run, groups() + 1 - first);
    const uint32_t most = block_.plan.masked ? INT32_MAX : d_rows();
    Start* ends = starts() + first + 1;
    uint32_t row = sum_before(read_sizes(ends, first, count, most), most, lane), tiles = 0;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const uint32_t size = min(static_cast<uint32_t>(ends[i].row), most - row);
      row += size;
      tiles += clusters_in(size);
      ends[i] = {static_cast<int>(row), static_cast<int>(tiles)};
    }
    const uint32_t before = sum_before(tiles, INT32_MAX, lane);
#pragma unroll 1
    for (int i = 0; i < count; ++i) ends[i].tile += before;
    if (lane == 0) starts()[0] = {0, 0};
    block_.control().groups_ready.arrive();
  }

 private:
  // Where a group begins, in rows and in clusters' worth of them.
  struct Start {
    int row, tile;
  };

  // Leaves the sizes of `count` groups from `first` on in the rows of `ends`. Returns their sum, up to
  // `limit`.
  __device__ uint32_t read_sizes(Start* ends, int first, int count, uint32_t limit) const {
    constexpr int kInFlight = 5;
    const int rest = block_.plan.zero_rest ? d_rows() : 0;
    uint32_t sum = 0;
#pragma unroll 1
    for (int done = 0; done < count; done += kInFlight) {
      int sizes[kInFlight];
      const auto load = [&](fp8mm_type type) {
        Matrix counts = block_.params.group_sizes;
        counts.type = type;
#pragma unroll
        for (int i = 0; i < kInFlight; ++i)
          sizes[i] = load_count(counts, min(first + done + i, groups() - 1), d_rows());
      };
      // With a constant type there is no branch between the loads, so they are all in flight at once.
      block_.params.group_sizes.type == FP8MM_INT64 ? load(FP8MM_INT64) : load(FP8MM_INT32);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int size = first + done + i < groups() ? sizes[i] : rest;
        if (done + i < count) ends[done + i].row = size, sum = min(sum + size, limit);
      }
    }
    return sum;
  }

  // The sum of the values in the lanes before this one, up to `limit`.
  __device__ static uint32_t sum_before(uint32_t value, uint32_t limit, int lane) {
#pragma unroll
    for (int step = 1; step < kWarpThreads; step *= 2) {
      const uint32_t earlier = __shfl_up_sync(~0u, value, step);
      value = min(value + (lane >= step ? earlier : 0), limit);
    }
    const uint32_t before = __shfl_up_sync(~0u, value, 1);
    return lane ? before : 0;
  }

  __device__ int groups() const { return block_.plan.groups; }
  __device__ Start* starts() const {
    return reinterpret_cast<Start*>(block_.shared + block_.plan.groups_offset);
  }
  __device__ int d_rows() const { return block_.extent().row; }
  __device__ int across() const { return C::place({block_.plan.work_m, block_.plan.work_n}).col; }
  // How many clusters it takes to cover that many rows of d.
  __device__ uint32_t clusters_in(uint32_t rows) const {
    const int tall = C::place({block_.plan.cluster.m, block_.plan.cluster.n}).row;
    return ((rows + C::kActivationRows - 1) / C::kActivationRows + tall - 1) >> exponent_of(tall);
  }

  __device__ Origin own_tile(int m, int n) const {
    const Cluster& cluster = block_.plan.cluster;
    return {(m * cluster.m + block_.rank_m()) * C::kM, (n * cluster.n + block_.rank_n()) * block_.tile_n()};
  }

  // Odd panels run backwards, so each starts on the rows of b that the one before left in the cache.
  __device__ Work in_batch() const {
    const Plan& plan = block_.plan;
    const uint32_t per_matrix = plan.work_m * plan.work_n;
    const int matrix = plan.batch > 1 ? index_ / per_matrix : 0;
    const uint32_t index = index_ - matrix * per_matrix, panel = plan.panel_items.divide(index);
    const uint32_t within = index - panel * plan.panel_items.value, top = panel * plan.panel.value;
    const Divisor height = top + plan.panel.value > plan.work_m ? plan.last_panel : plan.panel;
    const uint32_t step = height.divide(within);
    const int n = panel % 2 ? plan.work_n - 1 - step : step;
    return {own_tile(top + within - step * height.value, n), matrix, d_rows(), false};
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

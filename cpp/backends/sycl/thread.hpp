// A work-item under the names of backends/gpu/warp.cuh, for the code that SYCL shares with CUDA and HIP. A
// warp is a sub-group, and a block is a work-group.
#pragma once

#include "backends/sycl/launch.hpp"

namespace fp8mm::intel {

struct Thread {
  static constexpr int kLanes = intel::kLanes;

  const Item& item;

  int lane() const { return item.lane(); }
  int warp() const { return item.lanes.get_group_linear_id(); }
  int index() const { return warp() * kLanes + lane(); }
  uint32_t block_threads() const { return item.group.get_local_linear_range(); }
  uint32_t block() const { return item.group_index(); }
  void sync_block() const { sycl::group_barrier(item.group); }

  static void count(int32_t& shared) {
    sycl::atomic_ref<int32_t, sycl::memory_order::relaxed, sycl::memory_scope::work_group,
                     sycl::access::address_space::local_space>(shared)
        .fetch_add(1);
  }

  uint32_t ballot(bool condition) const {
    return sycl::reduce_over_group(item.lanes, uint32_t{condition} << lane(), sycl::plus<>());
  }
  static int count_lanes(uint32_t lanes) { return sycl::popcount(lanes); }
  static int lowest_lane(uint32_t lanes) { return sycl::ctz(lanes); }
  uint32_t shuffle(uint32_t value, int lane) const {
    return sycl::select_from_group(item.lanes, value, lane);
  }
  uint32_t broadcast(uint32_t value, int lane) const {
    return sycl::group_broadcast(item.lanes, value, lane);
  }

  template <class T>
  T running_sum(T value) const {
    return sycl::inclusive_scan_over_group(item.lanes, value, sycl::plus<>());
  }
};

}  // namespace fp8mm::intel

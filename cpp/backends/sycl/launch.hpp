// Launching a portable kernel: a struct of arguments whose operator() takes an Item and loops over its tasks.
#pragma once

#include "backends/sycl/kernel.hpp"

namespace fp8mm::intel {

inline constexpr int kSubGroups = 8;
inline constexpr int kItems = kSubGroups * kLanes;  // The work-items in a work-group.

// A work-item's place in the launch.
struct Item {
  sycl::group<1> group;
  sycl::sub_group lanes;

  int lane() const { return lanes.get_local_linear_id(); }
  // The broadcast tells the compiler that all lanes agree, so what follows from this needs no masks.
  int sub_group() const { return sycl::group_broadcast(lanes, lanes.get_group_linear_id()); }
  int index() const { return sub_group() * kLanes + lane(); }
  uint32_t group_index() const { return group.get_group_linear_id(); }
  uint32_t groups() const { return group.get_group_linear_range(); }

  // The work-group's own memory.
  template <class T>
  [[gnu::always_inline]] T& local() const {
    return *sycl::ext::oneapi::group_local_memory_for_overwrite<T>(group);
  }
};

template <class Body>
struct Function {
  Body body;

  [[sycl::reqd_sub_group_size(kLanes), sycl::reqd_work_group_size(kItems)]] void operator()(
      sycl::nd_item<1> item) const {
    body(Item{item.get_group(), item.get_sub_group()});
  }
};

template <class... Bodies>
Functions functions_of() {
  return {sycl::get_kernel_id<Function<Bodies>>()...};
}

template <class Body>
void launch_groups(Queue& queue, int64_t groups, int max_sms, const Body& body) {
  const size_t count = limit_groups(groups, max_sms);
  queue.in_order([&](sycl::queue& target) {
    target.parallel_for(sycl::nd_range<1>(count * kItems, kItems), Function<Body>{body});
  });
}

}  // namespace fp8mm::intel

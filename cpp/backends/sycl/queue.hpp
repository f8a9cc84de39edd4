// One call's use of the caller's queue: what it checks first, and how its kernels are kept in order.
#pragma once

#include "backends/sycl/devices.hpp"

namespace fp8mm::intel {

class Queue {
 public:
  // These throw a Status that names the argument at fault, so they come before the first kernel.
  Queue(const Device& device, void* stream);
  void check_arrays(Gemm gemm) const;
  void check_arrays(Pass pass) const;

  bool is_host_memory(const void* pointer) const;

  // Gives `enqueue` the sycl::queue. What it submits runs after all earlier work there and before all later
  // work, on an out-of-order queue too. The caller can't wait for the queue of a null stream, so this
  // function waits for it.
  template <class Enqueue>
  void in_order(Enqueue enqueue) {
    if (!fenced_) fence();
    enqueue(queue_);
    fence();
    if (null_stream_) queue_.wait();
  }

 private:
  void fence();
  void check(const char* name, const Matrix& array) const;

  const int index_;
  const bool null_stream_;
  sycl::queue queue_;
  const sycl::context context_;
  bool fenced_ = false;
};

}  // namespace fp8mm::intel

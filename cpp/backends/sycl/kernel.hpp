// An entry of the SYCL kernel table.
#pragma once

#include <algorithm>

#include "backends/sycl/guarded.hpp"
#include "backends/sycl/queue.hpp"

namespace fp8mm::intel {

using Functions = std::vector<sycl::kernel_id>;

// How many work-groups to launch. Each stays on one Xe core, so their number enforces max_sms.
inline size_t limit_groups(int64_t groups, int max_sms) {
  constexpr int kMaxGroups = 1 << 20;  // The work-items' numbers must fit an int.
  return std::min<int64_t>({groups, kMaxGroups, max_sms ? max_sms : kMaxGroups});
}

class SyclKernel : public Kernel {
 public:
  using Kernel::Kernel;

  Status launch(const Gemm& gemm, const Device& device, int schedule, void* stream) const final {
    return guarded("enqueuing a product", [&] {
      Queue queue(device, stream);
      queue.check_arrays(gemm);
      enqueue(gemm, device, schedule, queue);
    });
  }

  // Every device function that enqueue() may submit, for preloading.
  virtual Functions functions() const = 0;

 private:
  // It may throw.
  virtual void enqueue(const Gemm& gemm, const Device& device, int schedule, Queue& queue) const = 0;
};

}  // namespace fp8mm::intel

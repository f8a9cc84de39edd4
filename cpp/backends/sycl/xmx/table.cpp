#include "backends/sycl/xmx/table.hpp"

#include "backends/gpu/rounds.hpp"
#include "backends/sycl/xmx/cost.hpp"
#include "backends/sycl/xmx/instances.hpp"
#include "backends/sycl/xmx/support.hpp"

namespace fp8mm::intel::xmx {
namespace {

class XmxKernel final : public SyclKernel {
 public:
  explicit XmxKernel(const Instance& instance)
      : SyclKernel({instance.name,
                    instance.tile.m,
                    instance.tile.n,
                    kStepK,
                    false,
                    false,
                    {},
                    kBatch | kGroups | kBlockScales}),
        instance_(instance) {}

  bool runs_on(const Device& device) const override {
    return std::ranges::count(architectures(), device.architecture);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (const char* refusal = refuse(gemm)) return {.refusal = refusal};
    return estimate_cost(gemm, device, instance_.tile);
  }

  Functions functions() const override { return {instance_.id()}; }

 private:
  void enqueue(const Gemm& gemm, const Device&, int, Queue& queue) const override {
    const Params params{gemm, Widening(gemm.a.type), Widening(gemm.b.type), allows_block_loads(gemm)};
    const size_t work_groups =
        limit_groups(gpu::count_tiles(gemm, instance_.tile.m, instance_.tile.n), gemm.max_sms);
    queue.in_order([&](sycl::queue& target) { instance_.submit(target, params, work_groups); });
  }

  Instance instance_;
};

}  // namespace

std::span<const SyclKernel* const> kernels() {
  // Never destroyed, since another thread may be in a call while the process exits.
  static const auto* const table = [] {
    auto* kernels = new std::vector<const SyclKernel*>;
    for (const Instance& instance : instances()) kernels->push_back(new XmxKernel(instance));
    return kernels;
  }();
  return *table;
}

}  // namespace fp8mm::intel::xmx

#include "backends/sycl/xmx/table.hpp"

#include "backends/gpu/rounds.hpp"
#include "backends/sycl/epilogue.hpp"
#include "backends/sycl/xmx/cost.hpp"
#include "backends/sycl/xmx/driver.hpp"
#include "backends/sycl/xmx/instances.hpp"
#include "backends/sycl/xmx/support.hpp"

namespace fp8mm::intel::xmx {
namespace {

class XmxKernel final : public SyclKernel {
 public:
  explicit XmxKernel(const Instance& instance)
      : SyclKernel({.name = instance.name,
                    .tile_m = instance.tile.m,
                    .tile_n = instance.tile.n,
                    .tile_k = kStepK,
                    .takes = kBatch | kGroups | kMaskedGroups | kBlockScales | Column::kTakes,
                    .needs = instance.tile.kind == Kind::kFloats  ? kWeightOnly
                             : instance.tile.kind == Kind::kBlock ? kBlockScales
                                                                  : Features{}}),
        instance_(instance) {}

  bool runs_on(const Device& device) const override {
    return std::ranges::count(architectures(), device.architecture);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (const char* refusal = refuse(gemm, instance_.tile.kind)) return {.refusal = refusal};
    return estimate_cost(gemm, device, instance_.tile);
  }

  Functions functions() const override { return {instance_.id()}; }

 private:
  void enqueue(const Gemm& gemm, const Device&, int, Queue& queue) const override {
    // A float a isn't widened. It passes as e5m2 here, whose unit is 1.
    const Widening a(is_float(gemm.a.type) ? FP8MM_E5M2 : gemm.a.type), b(gemm.b.type);
    const Params params{gemm, a, b, a.unit() * b.unit(), scale_cols(gemm), allows_block_loads(gemm)};
    const size_t work_groups =
        limit_groups(gpu::count_tiles(gemm, instance_.tile.m, instance_.tile.n), gemm.max_sms);
    queue.in_order([&](sycl::queue& target) { instance_.submit(target, params, work_groups); });
  }

  Instance instance_;
};

}  // namespace

void mark_old_driver(Device& described, const sycl::device& device) {
  if (device.is_gpu() && std::ranges::count(architectures(), described.architecture) &&
      is_driver_too_old(device.get_info<sycl::info::device::driver_version>().c_str()))
    described.architecture += "_old_driver";
}

std::span<const SyclKernel* const> kernels() {
  // The table is never destroyed, since another thread may be in a call while the process exits.
  static const auto* const table = [] {
    auto* kernels = new std::vector<const SyclKernel*>;
    for (const Instance& instance : instances()) kernels->push_back(new XmxKernel(instance));
    return kernels;
  }();
  return *table;
}

}  // namespace fp8mm::intel::xmx

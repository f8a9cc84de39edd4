#include "backends/cuda/sm90_registers/table.hpp"

#include "backends/cuda/driver.hpp"
#include "backends/cuda/sm90_registers/cost.hpp"
#include "backends/cuda/sm90_registers/instances.hpp"
#include "backends/cuda/sm90_registers/params.hpp"
#include "backends/cuda/tma.hpp"

namespace fp8mm::cuda::sm90_registers {
namespace {

std::vector<Schedule> schedules_for(const Tile& tile) {
  std::vector<Schedule> schedules;
  std::ranges::copy_if(kSchedules, std::back_inserter(schedules),
                       [&](Schedule schedule) { return can_follow(tile, schedule); });
  return schedules;
}

Kernel::Description describe(const Instance& instance) {
  Kernel::Description description{instance.name, instance.tile.m, instance.tile.n, instance.tile.k()};
  for (const Schedule schedule : schedules_for(instance.tile)) description.schedules.push_back(schedule.name);
  description.takes = kBatch | kGroups | kMaskedGroups | kBlockScales | kActivation | kGate | kResidual;
  if (instance.tile.weight_only()) description.needs = kWeightOnly;
  description.second_choice = true;
  description.takes_widened_input = instance.tile.input == FP8MM_BFLOAT16 && !instance.tile.narrow();
  return description;
}

// The sm90 family is faster on the problems that it can read, but by less than the error of the two cost
// models. So on those problems this family's estimate is inflated.
double handicap(const Gemm& gemm, const Plan& plan) {
  constexpr double kHandicap = 4;
  constexpr int kUsualBlock = 128;
  const auto is_usual = [](const Scale& scale) {
    return scale.block_cols == kUsualBlock || scale.block_cols == FP8MM_WHOLE;
  };
  const bool suits_sm90 = is_fp8(gemm.a.type) && plan.layout == Layout::kRowMajor && is_usual(gemm.a_scale) &&
                          is_usual(gemm.b_scale) && gemm.a_scale.block_rows == 1;
  return suits_sm90 ? kHandicap : 1;
}

class RegistersLauncher final : public Launcher {
 public:
  RegistersLauncher(const GpuKernel& kernel, const Instance& instance, const Plan& plan)
      : kernel_(kernel), instance_(instance) {
    params_.plan = plan;
  }

  Status launch(const Gemm& gemm, const Device& device, void* stream) override {
    const DeviceScope scope(device.index);
    Status status = scope.status().ok() ? kernel_.preload(device) : scope.status();
    if (status.ok()) status = bind(gemm, instance_.tile, params_);
    if (!status.ok()) return status;
    const Plan& plan = params_.plan;
    const dim3 cluster = plan.paired ? dim3(2) : plan.split > 1 ? dim3(1, plan.split) : kNoCluster;
    return cuda::launch({instance_.function, dim3(plan.clusters << plan.paired, plan.split), dim3(kThreads),
                         cluster, plan.shared_bytes},
                        &params_, device, stream);
  }

 private:
  const GpuKernel& kernel_;
  const Instance& instance_;
  Params params_{};
};

class RegistersKernel final : public GpuKernel {
 public:
  explicit RegistersKernel(const Instance& instance)
      : GpuKernel(describe(instance)), instance_(instance), schedules_(schedules_for(instance.tile)) {}

  bool runs_on(const Device& device) const override { return device.architecture == "sm90"; }

  bool can_read(const Matrix& operand, int64_t rows, int64_t cols) const override {
    return fits_tma(operand, rows, cols);
  }

  bool can_read_weights(const Matrix& b, int64_t rows, int64_t cols) const override {
    return layout_of(b, rows, cols, instance_.tile).has_value();
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const override {
    Plan plan;
    if (const char* refusal = make_plan(gemm, device, instance_.tile, schedules_[schedule], plan))
      return {refusal};
    return {.microseconds = microseconds(gemm, device, instance_.tile, plan) * handicap(gemm, plan)};
  }

  std::unique_ptr<Launcher> prepare(const Gemm& gemm, const Device& device, int schedule) const override {
    Plan plan{};
    make_plan(gemm, device, instance_.tile, schedules_[schedule], plan);
    return std::make_unique<RegistersLauncher>(*this, instance_, plan);
  }

  Status preload(const Device& device) const override { return permit_.ensure({instance_.function}, device); }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const override {
    return prepare(gemm, device, schedule)->launch(gemm, device, stream);
  }

  const Instance instance_;
  const std::vector<Schedule> schedules_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<RegistersKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::sm90_registers

// A schedule is the number of blocks that split k.
#include "backends/hip/ck/table.hpp"

#include "backends/gpu/rounds.hpp"
#include "backends/gpu/split_k.hpp"
#include "backends/hip/ck/cost.hpp"
#include "backends/hip/ck/instances.hpp"
#include "backends/hip/ck/parts.hpp"
#include "backends/hip/ck/support.hpp"

namespace fp8mm::hip::xdl {
namespace {

constexpr int kSplits[] = {1, 2, 4, 8};

Kernel::Description describe(const Instance& instance) {
  Kernel::Description description{instance.name, instance.tile.m, instance.tile.n, instance.tile.k};
  description.takes = kBatch | kGroups | kMaskedGroups | kGatheredRows | kActivation | kGate | kResidual;
  if (instance.tile.has_block_scales()) description.needs = kBlockScales;
  if (instance.tile.is_for_decode()) {
    for (const int split : kSplits) description.schedules.push_back("split" + std::to_string(split));
  }
  return description;
}

class XdlKernel final : public gpu::GpuKernel {
 public:
  explicit XdlKernel(const Instance& instance)
      : GpuKernel(describe(instance)), tile_(instance.tile), function_(instance.function) {}

  bool runs_on(const Device& device) const override { return native_format(device) != 0; }

  bool can_read(const Matrix& operand, int64_t, int64_t cols) const override {
    return xdl::can_read(operand, cols, tile_);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const override {
    if (const char* refusal = refuse(gemm, device, tile_)) return {refusal};
    const int split = kSplits[schedule];
    if (const char* refusal = gpu::refuse_split(gemm, split)) return {refusal};
    return {.microseconds = microseconds(gemm, device, tile_, split),
            .scratch_bytes = bytes_of_parts(gemm, split)};
  }

  Status preload(const Device&) const override {
    const Status status = load_add_parts();
    return status.ok() ? gpu::load(function_) : status;
  }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const override {
    const int split = kSplits[schedule];
    const dim3 grid(gpu::grid_size(gpu::count_tiles(gemm, tile_.m, tile_.n), gemm.max_sms), split);
    const Gemm first = split > 1 ? problem_of_parts(gemm) : gemm;
    const Status status = gpu::launch({function_, grid, dim3(tile_.threads())}, &first, device, stream);
    return split > 1 && status.ok() ? add_parts(gemm, split, device, stream) : status;
  }

  const Tile tile_;
  const void* const function_;
};

}  // namespace

gpu::KernelList make_kernels() {
  gpu::KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<XdlKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::hip::xdl

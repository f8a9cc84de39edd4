// A schedule is the number of blocks that split k.
#include "backends/cuda/sm80/table.hpp"

#include <utility>

#include "backends/cuda/families.hpp"
#include "backends/cuda/formats.hpp"
#include "backends/cuda/sm80/combine.hpp"
#include "backends/cuda/sm80/cost.hpp"
#include "backends/cuda/sm80/instances.hpp"
#include "backends/gpu/rounds.hpp"

namespace fp8mm::cuda::sm80 {
namespace {

constexpr int kSplits[] = {1, 2, 3, 4, 8};

Kernel::Description describe(const Instance& instance) {
  Kernel::Description description{instance.name, instance.tile.m, instance.tile.n, instance.tile.k};
  for (const int split : kSplits) description.schedules.push_back("split" + std::to_string(split));
  description.takes = kBatch | kGroups;
  return description;
}

const char* refuse(const Gemm& gemm, const Tile& tile, int split) {
  if (const char* refusal = refuse_formats(gemm, tile.a_format)) return refusal;
  if (count_tiles(gemm, tile.m, tile.n) > INT32_MAX) return "it counts tiles in 32 bits";
  // All the rest of a generation add their steps one after another, and so give the same bits.
  if (gemm.batch_invariant && tile.warps_k * split > 1) return "batch_invariant rules out splitting k";
  if (split == 1) return nullptr;
  if (gemm.batch > 1 || gemm.grouped()) return "blocks split k only in a single product";
  return gemm.max_sms ? "max_sms rules out splitting k among blocks" : nullptr;
}

class MmaKernel final : public GpuKernel {
 public:
  explicit MmaKernel(const Instance& instance)
      : GpuKernel(describe(instance)), tile_(instance.tile), function_(instance.function) {}

  bool runs_on(const Device& device) const override {
    return capability(device) >= static_cast<int>(tile_.generation) &&
           device.shared_bytes >= tile_.shared_bytes();
  }

  bool is_superseded_on(const Device& device) const override {
    const bool runs_ada_kernels = FP8MM_HAS_SM89 && capability(device) >= static_cast<int>(Generation::kAda);
    return runs_hopper_kernels(device) || (tile_.generation == Generation::kAmpere && runs_ada_kernels);
  }

  bool can_read(const Matrix& operand, int64_t, int64_t) const override {
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(operand.data) | operand.row_stride | operand.batch_stride;
    return operand.col_stride == 1 && bits % kChunk == 0 && std::in_range<uint32_t>(operand.row_stride);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const override {
    const int split = kSplits[schedule];
    if (const char* refusal = refuse(gemm, tile_, split)) return {refusal};
    return {.microseconds = microseconds(gemm, device, tile_, split),
            .scratch_bytes = bytes_of_parts(gemm, split)};
  }

  Status preload(const Device& device) const override {
    const Status status = permit_.ensure({function_}, device);
    return status.ok() ? load_combine() : status;
  }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const override {
    Status status = permit_.ensure({function_}, device);
    if (!status.ok()) return status;
    const int split = kSplits[schedule];
    if (split == 1) return multiply(gemm, split, device, stream);

    Gemm unscaled = gemm;
    unscaled.d = parts_in(gemm.scratch, gemm);
    unscaled.a_scale.values = unscaled.b_scale.values = unscaled.epilogue.bias = {};
    status = multiply(unscaled, split, device, stream);
    return status.ok() ? combine(gemm, split, device, stream) : status;
  }

  Status multiply(const Gemm& gemm, int split, const Device& device, void* stream) const {
    const dim3 grid(grid_size(count_tiles(gemm, tile_.m, tile_.n), gemm.max_sms), split);
    return cuda::launch({function_, grid, dim3(tile_.threads()), kNoCluster, tile_.shared_bytes()}, &gemm,
                        device, stream);
  }

  const Tile tile_;
  const void* const function_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<MmaKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::sm80

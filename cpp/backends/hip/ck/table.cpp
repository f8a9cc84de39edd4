#include "backends/hip/ck/table.hpp"

#include "backends/gpu/rounds.hpp"
#include "backends/hip/ck/cost.hpp"
#include "backends/hip/ck/instances.hpp"
#include "backends/hip/ck/support.hpp"

namespace fp8mm::hip::xdl {
namespace {

class XdlKernel final : public gpu::GpuKernel {
 public:
  explicit XdlKernel(const Instance& instance)
      : GpuKernel(
            {instance.name, instance.tile.m, instance.tile.n, instance.tile.k, false, false, {}, kBatch}),
        tile_(instance.tile),
        function_(instance.function) {}

  bool runs_on(const Device& device) const override { return native_format(device) != 0; }

  bool can_read(const Matrix& operand, int64_t, int64_t cols) const override {
    return xdl::can_read(operand, cols, tile_);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (const char* refusal = refuse(gemm, device, tile_)) return {refusal};
    return {.microseconds = microseconds(gemm, device, tile_)};
  }

  Status preload(const Device&) const override { return gpu::load(function_); }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    const dim3 grid(gpu::grid_size(gpu::count_tiles(gemm, tile_.m, tile_.n), gemm.max_sms));
    return gpu::launch({function_, grid, dim3(tile_.threads())}, &gemm, device, stream);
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

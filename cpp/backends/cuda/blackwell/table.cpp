#include "backends/cuda/blackwell/table.hpp"

#include <cmath>

#include "backends/cuda/blackwell/instances.hpp"
#include "backends/cuda/blend.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/formats.hpp"
#include "backends/cuda/tma.hpp"
#include "backends/gpu/rates.hpp"

namespace fp8mm::cuda::blackwell {
namespace {

const char* refuse(const Gemm& gemm, const Tile& tile) {
  constexpr int64_t kMostTiles = UINT16_MAX - 1;  // Either side may become the grid's second.
  constexpr int64_t kLargestK = int64_t{1} << 30;
  if (const char* refusal = refuse_formats(gemm, FP8MM_E4M3)) return refusal;
  if (gemm.batch_invariant) return "batch_invariant rules it out";
  if (gemm.max_sms) return "it can't keep to max_sms";
  if (gemm.n % 8 != 0) return "n is not a multiple of 8";
  if (!fits_tma(gemm.d, gemm.m, gemm.n)) return "the rows of d are not contiguous and 16-byte aligned";
  if (gemm.m > kMostTiles / tile.blocks * tile.m || gemm.n > kMostTiles * tile.n || gemm.k > kLargestK)
    return "a dimension is too large for its grid";
  return nullptr;
}

// No Blackwell GPU was measured. The rates are per microsecond and multiprocessor, about four fifths of what
// NVIDIA's data sheets give for a B200 and an RTX 5090.
double microseconds(const Gemm& gemm, const Device& device, const Tile& tile) {
  constexpr double kLaunch = 3.0, kTileEnd = 0.3, kCacheRate = 90e3;
  const double product_rate = tile.architecture == 100 ? 12e6 : 1.0e6;
  const double tiles = static_cast<double>(divide_up(gemm.m, tile.m) * divide_up(gemm.n, tile.n));
  const double rounds = std::ceil(tiles * tile.blocks / device.units), k = gemm.k;
  const double loaded = std::min<int64_t>(gemm.m, tile.m) + tile.n;
  const double column = std::max(tile.m * tile.n / product_rate, loaded / kCacheRate) / tile.blocks;
  return kLaunch + blend({rounds * (k * column + kTileEnd), memory_microseconds(gemm, device)}, 2);
}

class BlackwellKernel final : public GpuKernel {
 public:
  explicit BlackwellKernel(const Instance& instance)
      : GpuKernel({instance.name, instance.tile.m, instance.tile.n, instance.tile.k}), instance_(instance) {}

  // Without family-wide code, a kernel runs only on the very architecture that it was compiled for.
  bool runs_on(const Device& device) const override {
    constexpr int kThor = 101;  // A family of its own, which CUDA 13 renumbers.
    const int own = instance_.tile.architecture, number = capability(device);
    return FP8MM_HAS_FAMILY_CODE ? number / 10 == own / 10 && number != kThor : number == own;
  }

  bool is_superseded_on(const Device& device) const override { return runs_hopper_kernels(device); }

  bool can_read(const Matrix& operand, int64_t rows, int64_t cols) const override {
    return fits_tma(operand, rows, cols);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (const char* refusal = refuse(gemm, instance_.tile)) return {refusal};
    return {.microseconds = microseconds(gemm, device, instance_.tile)};
  }

  Status preload(const Device& device) const override {
    return permit_.ensure({instance_.to_16_bits.function, instance_.to_float32.function}, device);
  }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    const Status status = preload(device);
    const Compiled& kernel = gemm.d.type == FP8MM_FLOAT32 ? instance_.to_float32 : instance_.to_16_bits;
    return status.ok() ? kernel.launch(gemm, device, stream) : status;
  }

  const Instance instance_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<BlackwellKernel>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::blackwell

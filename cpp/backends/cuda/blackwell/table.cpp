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

const char* refuse_scales(const Gemm& gemm, Scaling scaling) {
  if (scaling == Scaling::kRows) return nullptr;
  if (!scales_vary_along_k(gemm)) return "it is for scales that vary along k";
  const auto has_width = [](const Scale& scale, int width) {
    return scale.block_cols == FP8MM_WHOLE || scale.block_cols % width == 0;
  };
  const Scale &a = gemm.a_scale, &b = gemm.b_scale;
  if (scaling == Scaling::kMx) {
    if (!has_width(a, kMxCols) || !has_width(b, kMxCols)) return "a scale's blocks are not 32 columns wide";
    if (b.values.type != FP8MM_E8M0) return "the scales of b are not e8m0";
    const bool exponents = a.values.type == FP8MM_E8M0 || gemm.prologue.power_of_two;
    return exponents ? nullptr : "the scales of a are neither e8m0 nor rounded to powers of two";
  }
  if (!has_width(a, kScaledSide) || !has_width(b, kScaledSide))
    return "a scale's blocks are not 128 columns wide";
  return b.block_rows % kScaledSide == 0 || b.values.row_stride == 0
             ? nullptr
             : "the blocks of b are not 128 rows high";
}

const char* refuse(const Gemm& gemm, const Tile& tile) {
  // The tiles along m or along n may become the grid's y, which has 16 bits.
  constexpr int64_t kMostTiles = UINT16_MAX - 1;
  constexpr int64_t kLargestK = int64_t{1} << 30;
  if (const char* refusal = refuse_formats(gemm, FP8MM_E4M3)) return refusal;
  if (const char* refusal = refuse_scales(gemm, tile.scaling)) return refusal;
  if (gemm.batch_invariant) return "batch_invariant rules it out";
  if (gemm.max_sms) return "it can't keep to max_sms";
  if (count_row_tiles(gemm, tile.m) * tile.blocks > kMostTiles || gemm.n > kMostTiles * tile.n ||
      gemm.k > kLargestK)
    return "a dimension is too large for its grid";
  // CUTLASS counts scales in 32 bits, and the staging kernel its blocks.
  const double rows =
      1.0 * count_row_tiles(gemm, tile.m) * tile.m + 1.0 * gemm.batch * round_up(gemm.n, tile.n);
  const bool stages = tile.scaling != Scaling::kRows || is_routed(gemm);
  return stages && rows * round_up(gemm.k, kScaledSide) / kMxCols > INT32_MAX
             ? "the operands have over 2^36 elements"
             : nullptr;
}

// No Blackwell GPU was measured. The rates are per microsecond and multiprocessor, about four fifths of what
// NVIDIA's data sheets give for a B200 and an RTX 5090.
double microseconds(const Staged& staged, const Device& device) {
  constexpr double kLaunch = 3.0, kStagingLaunch = 2.0, kTileEnd = 0.3, kCacheRate = 90e3;
  const Gemm& gemm = staged.gemm;
  const Tile& tile = staged.tile;
  // Under block scales, sm100 has to read each partial sum back from tensor memory.
  const double share = tile.scaling != Scaling::kBlocks ? 1 : tile.has_tensor_memory() ? 0.7 : 0.9;
  const double product_rate = share * (tile.has_tensor_memory() ? 12e6 : 1.0e6);
  const double rounds = std::ceil(1.0 * staged.row_tiles * staged.col_tiles * tile.blocks / device.units),
               k = gemm.k;
  const double loaded = std::min<int64_t>(staged.rows, tile.m) + tile.n;
  const double column = std::max(tile.m * tile.n / product_rate, loaded / kCacheRate) / tile.blocks;
  const double staging =
      staged.scratch_bytes ? kStagingLaunch + 2.0 * staged.scratch_bytes / device.bytes_per_us : 0;
  return kLaunch + staging + blend({rounds * (k * column + kTileEnd), memory_microseconds(gemm, device)}, 2);
}

Kernel::Description describe(const Entry& entry) {
  Kernel::Description description{entry.name, entry.tile.m, entry.tile.n, entry.tile.k};
  description.takes = kActivation | kResidual;
  // A route serves a single block, so a tile of two blocks takes no routed problem.
  if (entry.tile.blocks == 1) description.takes |= kBatch | kGroups | kMaskedGroups | kGatheredRows;
  if (entry.tile.scaling != Scaling::kRows) description.needs = kBlockScales;
  return description;
}

class BlackwellKernel final : public GpuKernel {
 public:
  explicit BlackwellKernel(const Entry& entry) : GpuKernel(describe(entry)), entry_(entry) {}

  // Without family-wide code, a kernel runs only on the very architecture that it was compiled for.
  bool runs_on(const Device& device) const override {
    constexpr int kThor = 101;  // Thor is a family of its own, which CUDA 13 renumbers.
    const int own = entry_.tile.architecture, number = capability(device);
    return FP8MM_HAS_FAMILY_CODE ? number / 10 == own / 10 && number != kThor : number == own;
  }

  bool is_superseded_on(const Device& device) const override { return runs_hopper_kernels(device); }

  bool can_read(const Matrix& operand, int64_t rows, int64_t cols) const override {
    return fits_tma(operand, rows, cols);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (const char* refusal = refuse(gemm, entry_.tile)) return {refusal};
    const Staged staged(gemm, entry_.tile);
    return {.microseconds = microseconds(staged, device), .scratch_bytes = staged.scratch_bytes};
  }

  Status preload(const Device& device) const override {
    const Status status = load_staging();
    return status.ok() ? permit_.ensure({entry_.function}, device) : status;
  }

 private:
  Status enqueue(const Gemm& gemm, const Device& device, int, void* stream) const override {
    const Staged staged(gemm, entry_.tile);
    Status status = permit_.ensure({entry_.function}, device);
    if (status.ok() && staged.scratch_bytes) status = stage(staged, device, stream);
    return status.ok() ? entry_.launch(staged, device, stream) : status;
  }

  const Entry entry_;
  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  for (const Instance& instance : instances()) {
    for (const Entry& entry : instance.entries) kernels.push_back(std::make_unique<BlackwellKernel>(entry));
  }
  return kernels;
}

}  // namespace fp8mm::cuda::blackwell

// The CPU as the core sees it: one device, and a table with an entry for each GEMM micro-kernel.
#include "core/backend.hpp"

#include <memory>

#include "backends/cpu/gemm.hpp"
#include "backends/cpu/gemm_plan.hpp"
#include "backends/cpu/instruction_set.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/passes.hpp"
#include "backends/cpu/rows_of_a.hpp"
#include "backends/cpu/selective.hpp"
#include "backends/cpu/settings.hpp"
#include "backends/cpu/x86_features.hpp"
#include "core/lazy.hpp"

namespace fp8mm {
namespace cpu {
namespace {

// Kernels add in different orders, so with batch_invariant all are priced as if a had this many rows.
constexpr int64_t kInvariantRows = 64;

class CpuKernel : public Kernel {
 public:
  CpuKernel(const GemmKernel& kernel, std::string_view instruction_set, bool present = true)
      : Kernel({.name = kernel.name,
                .tile_m = kernel.tile_m,
                .tile_n = kernel.tile_n,
                .tile_k = kernel.tile_k,
                .takes = kDriverFeatures}),
        kernel_(kernel),
        level_(level_of(instruction_set)),
        present_(present) {}

  bool runs_on(const Device& device) const override {
    return present_ && level_ <= level_of(device.architecture);
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (parts_of_a(gemm, kernel_) > 1 && gemm.b.type == FP8MM_E5M2) {
      return {.refusal = "it splits a into parts, and one that is zero would turn an infinity of b into NaN"};
    }
    if (kernel_.needs_e4m3_b && gemm.b.type != FP8MM_E4M3) return {.refusal = "b is not e4m3"};
    // The groups' sizes can't be read while planning, so they are assumed to be equal.
    const int64_t groups = std::min(gemm.batch, gemm.m);
    Gemm priced = gemm.grouped() ? as_batch(gemm, groups, divide_up(gemm.m, groups)) : gemm;
    Estimate estimate;
    if (gemm.batch_invariant) {
      priced = as_batch(gemm, 1, kInvariantRows);
      priced.a.col_stride = 1;
      estimate.advice =
          "batch_invariant takes the kernel, and shows the time, of a middling m; small m is faster without "
          "it";
    }
    if (gemm.b.col_stride != 1)
      estimate.advice = "b is copied piece by piece on every call; make its rows contiguous";
    estimate.microseconds = gemm_nanoseconds(priced, kernel_, device.units) / 1000;
    return estimate;
  }

  Status launch(const Gemm& gemm, const Device& device, int, void*) const override {
    return run_gemm(gemm, kernel_, row_kernels(device), available_threads(device.units));
  }

  std::unique_ptr<Launcher> prepare(const Gemm& gemm, const Device& device, int) const override {
    return gemm.routing.sizes.type ? nullptr : prepare_gemm(kernel_, row_kernels(device));
  }

 private:
  const GemmKernel kernel_;
  const int level_;
  const bool present_;  // False if the CPU lacks something else that the kernel needs.
};

class SelectiveKernel : public Kernel {
 public:
  explicit SelectiveKernel(std::string_view instruction_set)
      : Kernel({.name = std::string(instruction_set) + "_selective",
                .tile_m = kSelectiveRows,
                .tile_n = kStep,
                .tile_k = kColumnsAtOnce,
                .takes = kSelective | kActivation | kResidual,
                .needs = kSelective}),
        level_(level_of(instruction_set)) {}

  bool runs_on(const Device& device) const override { return level_ <= level_of(device.architecture); }

  // The estimate counts every column, as it isn't known yet how many are needed. A later instruction set is
  // always faster.
  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    const double nanoseconds = selective_nanoseconds(gemm, gemm.k + 1) * 2 / (1 + level_);
    return {.microseconds = nanoseconds / typical_threads(gemm, device.units) / 1000};
  }

  Status launch(const Gemm& gemm, const Device& device, int, void*) const override {
    return run_selective(gemm, *instruction_sets()[level_].rows, available_threads(device.units));
  }

 private:
  const int level_;
};

#if defined(FP8MM_CPU_X86)
// Intel's bfloat16 dot product does half as many products in a cycle as its float32 multiply-add.
GemmKernel priced_for_vendor(GemmKernel kernel, const GemmKernel& in_float32) {
  if (is_amd()) return kernel;
  kernel.rates = in_float32.rates;
  kernel.rates.products /= 2;
  return kernel;
}
#endif

class CpuBackend : public Backend {
 public:
  Status count_devices(int& count) const override {
    count = 1;
    return {};
  }

  Status describe(int index, Device& device) const override {
    device.index = index;
    device.name = cpu_name();
    device.cache_bytes = last_level_cache_bytes();
    if (Status status = choose_threads(device.units); !status.ok()) return status;
    return choose_instruction_set(device.architecture);
  }

  Status preload(const Device&) const override { return {}; }

  std::span<const Kernel* const> kernels() const override { return table_; }

  Status run(const Pass& pass, const Device& device, void*) const override {
    const auto run = [&]<class Kind>(const Kind& kind) -> Status {
      if constexpr (std::is_same_v<Kind, Repack>) {
        return {FP8MM_UNSUPPORTED, "the CPU reads every layout in place, and has no pass that repacks"};
      } else {
        run_pass(kind, row_kernels(device), available_threads(device.units));
        return {};
      }
    };
    return std::visit(run, pass);
  }

 private:
  template <class Made, class... Arguments>
  const Kernel* add(const Arguments&... arguments) {
    return owned_.emplace_back(std::make_unique<Made>(arguments...)).get();
  }

  std::vector<std::unique_ptr<Kernel>> owned_;
  const std::vector<const Kernel*> table_ = {
      add<CpuKernel>(kPortableStream, "portable"),
      add<CpuKernel>(kPortablePacked, "portable"),
      add<SelectiveKernel>("portable"),
#if defined(FP8MM_CPU_X86)
      add<CpuKernel>(kAvx2Stream, "avx2"),
      add<CpuKernel>(kAvx2ShiftStream, "avx2", is_amd()),
      add<CpuKernel>(kAvx2Packed, "avx2"),
      add<SelectiveKernel>("avx2"),
      add<CpuKernel>(kAvx512Stream, "avx512"),
      add<CpuKernel>(priced_for_vendor(kAvx512Bf16Stream, kAvx512Stream), "avx512", has_avx512_bf16()),
      add<CpuKernel>(kAvx512Packed, "avx512"),
      add<CpuKernel>(priced_for_vendor(kAvx512Bf16Packed, kAvx512Packed), "avx512", has_avx512_bf16()),
      add<SelectiveKernel>("avx512"),
      add<CpuKernel>(kAmxPacked, "amx"),
#elif defined(FP8MM_CPU_ARM)
      add<CpuKernel>(kNeonStream, "neon"),
      add<CpuKernel>(kNeonPacked, "neon"),
      add<SelectiveKernel>("neon"),
#endif
  };
};

}  // namespace
}  // namespace cpu

const Backend& cpu_backend() {
  static constinit Lazy<cpu::CpuBackend> backend;
  return backend.get([] { return cpu::CpuBackend(); });
}

}  // namespace fp8mm

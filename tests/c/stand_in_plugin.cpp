// A plug-in with invented devices and costs, for testing the core's choice without a GPU. A launch computes
// nothing: it writes the kernel's name into d. STAND_IN in the environment picks a way to fail, or
// an architecture.
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "core/backend.hpp"

namespace fp8mm {
namespace {

using Cost = Estimate (*)(const Gemm&, int schedule);

constexpr size_t kScratch = 1000;
int estimates_made = 0;
void* last_stream = nullptr;

bool asked_for(std::string_view fault) {
  const char* setting = std::getenv("STAND_IN");
  return setting && setting == fault;
}

class StandInKernel : public Kernel {
 public:
  StandInKernel(Description description, Cost cost) : Kernel(std::move(description)), cost_(cost) {}

  bool runs_on(const Device&) const override { return description().name != "future"; }

  Estimate estimate(const Gemm& gemm, const Device&, int schedule) const override {
    ++estimates_made;
    return cost_(gemm, schedule);
  }

  Status launch(const Gemm& gemm, const Device&, int schedule, void* stream) const override {
    last_stream = stream;
    if (asked_for("bad_alloc")) throw std::bad_alloc();
    if (asked_for("throw")) throw std::runtime_error("the fan stopped");
    if (asked_for("launch")) return {FP8MM_DEVICE_ERROR, "the launch failed"};
    if (reinterpret_cast<uintptr_t>(gemm.scratch) % kScratchAlignment)
      return {FP8MM_DEVICE_ERROR, "misaligned"};
    if (cost_(gemm, schedule).scratch_bytes) std::memset(gemm.scratch, 1, kScratch);
    std::string name = description().name;
    if (!description().schedules.empty()) name += "/" + description().schedules[schedule];
    std::memcpy(gemm.d.data, name.c_str(), name.size() + 1);
    return {};
  }

 private:
  Cost cost_;
};

Estimate if_aligned(const Gemm& gemm, double microseconds) {
  if (gemm.k % 16) return {.refusal = "k is not a multiple of 16"};
  if (reinterpret_cast<uintptr_t>(gemm.a.data) % 16 || gemm.a.row_stride % 16)
    return {.refusal = "a is misaligned"};
  if (gemm.a.type != FP8MM_E4M3) return {.refusal = "a is not e4m3"};
  return {.microseconds = microseconds};
}

constexpr Features kSeveral = kBatch | kGroups;

const StandInKernel general({"general", 1, 1, 1, false, true, {}, kGeneralFeatures | kSelective},
                            [](const Gemm& gemm, int) {
                              return Estimate{.microseconds = gemm.m == 1 ? 1.0 : 100.0};
                            });
const StandInKernel narrow({"narrow", 1, 1, 1, false, false, {"whole", "split"}, kSeveral},
                           [](const Gemm& gemm, int split) {
                             return if_aligned(gemm, gemm.m <= 8 ? 10 - 5 * split : 30 + 5 * split);
                           });
const StandInKernel wide({"wide", 1, 1, 1, false, false, {}, kSeveral}, [](const Gemm& gemm, int) {
  return if_aligned(gemm, gemm.max_sms || gemm.batch > 2 || gemm.a.batch_stride % 16 ? 40 : 20);
});
const StandInKernel fast({"fast", 1, 1, 1, true}, [](const Gemm& gemm, int) { return if_aligned(gemm, 3); });
const StandInKernel repack({"repack", 1, 1, 1}, [](const Gemm& gemm, int) {
  if (gemm.n < 64) return Estimate{.refusal = "n is below 64"};
  return Estimate{.microseconds = 50, .scratch_bytes = kScratch, .advice = "pad k to skip the copy"};
});
const StandInKernel blocks({"blocks", 1, 1, 1, false, false, {}, 0, kBlockScales}, [](const Gemm& gemm, int) {
  if (gemm.a_scale.block_cols != 128) return Estimate{.refusal = "the blocks are not 128 wide"};
  if (gemm.epilogue.bias.type) return Estimate{.refusal = "there is a bias"};
  return Estimate{.microseconds = 25};
});
const StandInKernel future({"future", 1, 1, 1}, [](const Gemm&, int) { return Estimate{}; });

const Kernel* const table[] = {&general, &narrow, &wide, &fast, &repack, &blocks, &future};

class StandInBackend : public Backend {
  Status count_devices(int& count) const override {
    if (asked_for("driver")) return {FP8MM_UNSUPPORTED, "there is no driver"};
    count = 2;
    return {};
  }

  Status describe(int index, Device& device) const override {
    if (index == 1 && asked_for("describe")) return {FP8MM_DEVICE_ERROR, "device 1 is busy"};
    device.name = "NVIDIA Stand-in";
    device.architecture = asked_for("gfx942") ? "gfx942" : "none";
    device.units = 132;
    return {};
  }

  Status preload(const Device&) const override { return {}; }
  std::span<const Kernel* const> kernels() const override { return table; }
  Status run(const Pass&, const Device&, void*) const override { return {FP8MM_UNSUPPORTED, "no"}; }
};

const StandInBackend backend;

}  // namespace
}  // namespace fp8mm

extern "C" const fp8mm::Backend* fp8mm_plugin(const char*) {
  return fp8mm::asked_for("version") ? nullptr : &fp8mm::backend;
}

extern "C" int stand_in_estimates_made() { return fp8mm::estimates_made; }
extern "C" void* stand_in_last_stream() { return fp8mm::last_stream; }

// What a back end gives the core: its devices, a table of GEMM kernels, and the passes around them.
// A plug-in exports one function, fp8mm_plugin, and shares no other symbol with the core.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/features.hpp"
#include "core/passes.hpp"

namespace fp8mm {

// A back end returns its status and never throws it, because it crosses from a plug-in into the core.
struct [[nodiscard]] Status {
  fp8mm_status code = FP8MM_OK;
  std::string message;

  bool ok() const { return code == FP8MM_OK; }
};

inline constexpr int kMaxCluster = 8;

// All that choosing a kernel may know of the hardware, so that tests can describe a device they don't have.
struct Device {
  int index = 0;
  std::string name;
  std::string architecture;
  int units = 0;  // Multiprocessors, or CPU threads.
  int64_t cache_bytes = 0;
  // The rest is for GPUs.
  int shared_bytes = 0;     // The most that one thread block can have.
  double bytes_per_us = 0;  // Peak memory bandwidth.
  // clusters[s] is how many clusters of s blocks run at once, at one block per multiprocessor.
  std::array<int, kMaxCluster + 1> clusters{};
};

// A kernel's answer to a problem.
struct Estimate {
  // Why the kernel can't take the problem, as a literal that completes "it can't, because ..."; null if it
  // can.
  const char* refusal = nullptr;
  double microseconds = 0;
  size_t scratch_bytes = 0;
  // A literal for `explain`: what makes this call slower than the kernel's best, and the way out; or null.
  const char* advice = nullptr;
};

// A kernel bound to one problem and schedule, with what it has worked out for them. It belongs to one thread.
// From one launch to the next only the problem's pointers change, and they keep their low four bits.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual Status launch(const Gemm& gemm, const Device& device, void* stream) = 0;
};

// One compiled GEMM kernel. A schedule is a run-time way to spread its tiles over the device, such as
// splitting k; `schedule` below is an index into schedules(), or 0 where that is empty.
class Kernel {
 public:
  struct Description {
    std::string name;
    int tile_m, tile_n, tile_k;
    // If set, the core offers the kernel only calls with fast_accum and without batch_invariant.
    bool needs_fast_accum = false;
    // A general kernel takes the problems that no other does. `explain` then says why the others refused.
    bool general = false;
    std::vector<std::string> schedules = {};
    // A problem is offered only if it has every feature in `needs`, and none outside `needs` and `takes`. If
    // the kernel refuses a problem with features that passes can do, the core asks again without those.
    Features takes = 0, needs = 0;
    // Set if another family takes the same problems but rounds differently. Calls with batch_invariant prefer
    // that family.
    bool second_choice = false;
    // Set for a weight-only kernel that also serves an FP8 a with e8m0 block scales, once a pass has widened
    // that to bfloat16.
    bool takes_widened_input = false;
  };

  explicit Kernel(Description description) : description_(std::move(description)) {}
  virtual ~Kernel() = default;

  const Description& description() const { return description_; }

  virtual bool runs_on(const Device& device) const = 0;
  // Whether the device has newer kernels for the same work. This one then runs only if it is named.
  virtual bool is_superseded_on(const Device&) const { return false; }

  // Whether the kernel can read an operand where it lies. If not, the core gives it a copy with contiguous,
  // aligned rows.
  virtual bool can_read(const Matrix& /*operand*/, int64_t /*rows*/, int64_t /*cols*/) const { return true; }
  virtual bool can_read_weights(const Matrix& b, int64_t rows, int64_t cols) const {
    return can_read(b, rows, cols);
  }

  // This must be a pure function, because the core caches its answer. It may use only the low four bits of
  // the pointers. With batch_invariant, either all kernels that accept a problem give the same bits, or the
  // cheapest of them doesn't depend on m.
  virtual Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const = 0;

  virtual Status launch(const Gemm& gemm, const Device& device, int schedule, void* stream) const = 0;
  // A kernel overrides this if its launch parameters are worth keeping. It may be called for a query as well
  // as a launch, and must not use the device. If it returns null, the core calls launch().
  virtual std::unique_ptr<Launcher> prepare(const Gemm&, const Device&, int /*schedule*/) const {
    return nullptr;
  }

 private:
  Description description_;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Called once. Without a device, the status is unsupported and says whether the driver or the device is
  // missing.
  virtual Status count_devices(int& count) const = 0;
  // Called once for each device, on its first use, which may be inside a graph capture.
  virtual Status describe(int index, Device& device) const = 0;
  virtual Status preload(const Device& device) const = 0;

  // The table of GEMM kernels. Reading it needs no device.
  virtual std::span<const Kernel* const> kernels() const = 0;

  virtual Status run(const Pass& pass, const Device& device, void* stream) const = 0;
};

const Backend& cpu_backend();

}  // namespace fp8mm

// The interface above is private and changes freely, so a plug-in returns null unless `version` is the
// FP8MM_VERSION that it was built with.
extern "C" FP8MM_API const fp8mm::Backend* fp8mm_plugin(const char* version);

// Which kernel takes a GEMM. Everything here is a pure function of its arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/lowering.hpp"

namespace fp8mm {

using Kernels = std::span<const Kernel* const>;

inline constexpr int kAnySchedule = -1;
inline constexpr size_t kAnyScratch = SIZE_MAX;

// What a value of `kernel` names.
struct Variant {
  const Kernel* kernel = nullptr;
  int schedule = kAnySchedule;
};

struct Choice {
  const Kernel* kernel;
  int schedule;
  Estimate estimate;           // The time and the scratch include those of the passes.
  Features fused = 0;          // The features that lower() may leave to the kernel.
  Features unfused = 0;        // The features that passes do instead.
  int64_t slice_rows = 0;      // The rows in each slice of the weights, or 0 without slices.
  bool lacks_scratch = false;  // Refused only because it needs estimate.scratch_bytes.
  bool tuned = false;

  bool accepted() const { return !estimate.refusal; }
  std::string name() const;
  size_t scratch_bytes() const { return with_alignment(estimate.scratch_bytes); }
};

std::optional<Variant> find_variant(Kernels kernels, std::string_view name);

// Why the kernel is for another kind of problem, or null.
const char* refuse_features(const Kernel& kernel, Features features);

// The variant's cheapest schedule that takes the problem. If none does, the result holds a refusal.
Choice weigh(Variant variant, const Gemm& gemm, const Device& device, size_t scratch_bytes);

// The cheapest choice among `kernels`, or the first of equally cheap ones. It is absent if all refuse.
std::optional<Choice> choose(Kernels kernels, const Gemm& gemm, const Device& device, size_t scratch_bytes);

}  // namespace fp8mm

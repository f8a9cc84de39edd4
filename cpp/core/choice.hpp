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
  Estimate estimate;           // Its time and its scratch include those of the passes.
  Features fused = 0;          // The argument of lower().
  Features unfused = 0;        // What passes then do.
  bool lacks_scratch = false;  // That is its refusal, and estimate.scratch_bytes would lift it.
  bool tuned = false;

  bool accepted() const { return !estimate.refusal; }
  std::string name() const;
  size_t scratch_bytes() const { return with_alignment(estimate.scratch_bytes); }
};

std::optional<Variant> find_variant(Kernels kernels, std::string_view name);

// Why the kernel is for another kind of problem, or null.
const char* refuse_features(const Kernel& kernel, Features features);

// The variant's cheapest schedule that takes the problem, or else one that says why not.
Choice weigh(Variant variant, const Gemm& gemm, const Device& device, size_t scratch_bytes);

// The cheapest of all, the first among equals; none if every kernel refuses.
std::optional<Choice> choose(Kernels kernels, const Gemm& gemm, const Device& device, size_t scratch_bytes);

}  // namespace fp8mm

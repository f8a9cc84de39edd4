// Which kernel takes a GEMM. Everything here is a pure function of its arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/backend.hpp"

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
  Estimate estimate;
  bool lacks_scratch = false;  // That is its refusal, and estimate.scratch_bytes would lift it.
  bool tuned = false;

  bool accepted() const { return !estimate.refusal; }
  std::string name() const;
  // What a caller must give. It leaves room to align any pointer, so that the address never sways the choice.
  size_t scratch_bytes() const {
    return estimate.scratch_bytes ? estimate.scratch_bytes + kScratchAlignment - 1 : 0;
  }
};

std::optional<Variant> find_variant(Kernels kernels, std::string_view name);

// The variant's cheapest schedule that takes the problem, or else one that says why not.
Choice weigh(Variant variant, const Gemm& gemm, const Device& device, size_t scratch_bytes);

// The cheapest of all, the first among equals; none if every kernel refuses.
std::optional<Choice> choose(Kernels kernels, const Gemm& gemm, const Device& device, size_t scratch_bytes);

}  // namespace fp8mm

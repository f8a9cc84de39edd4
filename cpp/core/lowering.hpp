// Splits a problem into what one kernel does of it, and passes before and after that for the rest. This is
// how every kernel serves every layer.
#pragma once

#include "core/backend.hpp"
#include "core/scratch.hpp"

namespace fp8mm {

// The features that passes can do.
inline constexpr Features kFinishing = kActivation | kGate | kResidual;
inline constexpr Features kLowerable = kPrologue | kFinishing | kMaskedGroups | kGatheredRows;

struct PassStage {
  Pass pass;
  const char* purpose;  // For `explain`.
  // It runs this many times, each with its arrays moved on by their batch_stride.
  int64_t repeats = 1;

  double microseconds(const Device& device) const;
};

struct Lowered {
  std::vector<PassStage> before;
  Gemm gemm;
  std::vector<PassStage> after;
};

// The kernel keeps the lowerable features in `fused`, as far as they don't depend on others that it loses.
Lowered lower(const Gemm& gemm, const Kernel& kernel, Features fused, Scratch& scratch);

// A Quantize or a Transform of `rows` rows in each matrix of a batch, as a single pass if one stride spans
// them all.
PassStage over_batch(Pass pass, int64_t batch, const char* purpose);

// The float type that holds values between two stages that start from `type`.
constexpr fp8mm_type working_type(fp8mm_type type) { return type == FP8MM_FLOAT64 ? FP8MM_FLOAT32 : type; }

}  // namespace fp8mm

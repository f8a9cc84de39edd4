// Splits a problem into the part that one kernel does, and passes before and after the kernel for the rest.
// This is how every kernel serves every layer.
#pragma once

#include <optional>

#include "core/backend.hpp"
#include "core/scratch.hpp"

namespace fp8mm {

// The features that passes can do.
inline constexpr Features kFinishing = kActivation | kGate | kResidual | kSaturation;
inline constexpr Features kLowerable = kPrologue | kFinishing | kMaskedGroups | kGatheredRows;

struct PassStage {
  Pass pass;
  const char* purpose;  // For `explain`.
  // The pass runs this many times, each with its arrays moved on by their batch_stride.
  int64_t repeats = 1;

  double microseconds(const Device& device) const;
};

// Launches of the kernel that are alike. Without `copies` there is one, for the whole product. Otherwise
// each launch makes the next gemm.d_cols() columns of d. Before each, `copies` bring its slice of the weights
// into the same scratch.
struct Product {
  Gemm gemm;
  std::vector<PassStage> copies = {};  // Each is a Repack.
  int64_t first_col = 0, repeats = 1;
};

struct Lowered {
  std::vector<PassStage> before;
  Product product;
  std::optional<Product> last_slice;  // Present if the last slice of the weights is shorter than the others.
  std::vector<PassStage> after;
};

// The numbers of rows in a slice of the weights that are worth weighing. 0 stands for no slices.
std::vector<int64_t> slice_heights(const Gemm& gemm, const Kernel& kernel, const Device& device);

// Passes take over the lowerable features that are not in `fused`, and any in `fused` that depend on those.
Lowered lower(const Gemm& gemm, const Kernel& kernel, Features fused, int64_t slice_rows, Scratch& scratch);

// These move a slice's arrays, which have real addresses, on by that many columns of d.
void skip_columns(Repack& copy, int64_t cols);
void skip_columns(Gemm& gemm, int64_t cols);

// Applies a Quantize, a Dequantize or a Transform to each matrix of a batch. That is one launch if a single
// row stride reaches all their rows, and otherwise one for each matrix.
PassStage over_batch(Pass pass, int64_t batch, const char* purpose);

// The float type of intermediate values, for an input of `type`.
constexpr fp8mm_type working_type(fp8mm_type type) { return type == FP8MM_FLOAT64 ? FP8MM_FLOAT32 : type; }

}  // namespace fp8mm

// Python's operations, written once for every framework. python/fp8mm/_bindings.py is the other side.
//
// Each one checks how its arrays' shapes, types and devices fit together, which fp8mm.h can't see, and leaves
// the rest to the core. All refusals that don't depend on an address come before the first allocation.
#pragma once

#include <span>
#include <string>

#include "bindings/caller.hpp"
#include "bindings/operands.hpp"

namespace fp8mm::bindings {

enum class Operation {
  kGemm,
  kLinear,
  kGrouped,
  kSelective,
  kQuantize,
  kQuantizeTensor,
  kSparsify,
  kDequantize,
  // These compute nothing.
  kDescribe,
  kShape,
  kFloatShape,
};
// Added to a layer's code, it explains the layer instead.
inline constexpr int kExplained = 16;

// How an operand is stored.
struct Form {
  // From the integers of Python's Form.
  explicit Form(std::span<const int64_t> integers);
  static constexpr int kFields = 4;

  bool is_sparse() const { return sparse_shape.rank > 0; }

  fp8mm_type format;  // 0 for a layer's float x, and where the array's type says it.
  Block block;
  bool transposed;
  Shape sparse_shape;
};

// Zero is always the default.
struct Options {
  Form x, w;
  fp8mm_activation activation;
  double amax_limit;
  uint32_t quantize_flags;
  fp8mm_type out_type;
  uint32_t flags;
  int32_t max_sms;
  const char* kernel;  // Never null.
};

// `operation` is gemm or a layer. The result is the output, unless kOut holds it.
void multiply(Caller& caller, Operation operation, const Options& options);
std::string explain(Caller& caller, Operation operation, const Options& options);

// The results are the data and then, unless kXScale fixes it, the scale. A tensor whose rows no one stride
// spans gets a scale for each row even with `per_tensor`.
void quantize(Caller& caller, bool per_tensor, const Options& options);
// The results are the values, the metadata and the scale.
void sparsify(Caller& caller, const Options& options);
void dequantize(Caller& caller, const Options& options);

// Checks the parts of a Quantized or a Sparse24. kWScale holds the scale for its input.
struct Description {
  fp8mm_type format;
  bool fits_rows;
  bool fits_tensor;
};
Description describe(Caller& caller, const Options& options);

// Runs any operation that computes.
inline void compute(Caller& caller, Operation operation, const Options& options) {
  switch (operation) {
    case Operation::kQuantize:
    case Operation::kQuantizeTensor:
      return quantize(caller, operation == Operation::kQuantizeTensor, options);
    case Operation::kSparsify:
      return sparsify(caller, options);
    case Operation::kDequantize:
      return dequantize(caller, options);
    default:
      return multiply(caller, operation, options);
  }
}

}  // namespace fp8mm::bindings

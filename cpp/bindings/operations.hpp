// Python's operations, written once for every framework. python/fp8mm/_bindings.py is the other side.
//
// Each one checks how its arrays' shapes, types and devices fit together, which fp8mm.h can't see, and leaves
// the rest to the core. All refusals that don't depend on an address come before the first allocation.
#pragma once

#include <string>

#include "bindings/caller.hpp"

namespace fp8mm::bindings {

enum class Operation {
  kGemm,
  kLinear,
  kLinearQuantized,
  kQuantizeRows,
  kQuantizeTensor,
  kDequantize,
  // These compute nothing.
  kExplain,
  kExplainQuantized,
  kDescribe,
  kShape,
};

// Zero is always the default.
struct Options {
  fp8mm_type x_format;
  fp8mm_type w_format;
  fp8mm_activation activation;
  double amax_limit;
  fp8mm_type out_type;
  uint32_t flags;
  int32_t max_sms;
  const char* kernel;  // Never null.
};

// `operation` is gemm or one of the two kinds of linear. The result is the output, unless kOut holds it.
void multiply(Caller& caller, Operation operation, const Options& options);
std::string explain(Caller& caller, Operation operation, const Options& options);

// The results are the data and then, unless kXScale fixes it, the scale. A tensor whose rows no one stride
// spans gets a scale for each row even with `per_tensor`.
void quantize(Caller& caller, bool per_tensor, const Options& options);
void dequantize(Caller& caller, const Options& options);

// Checks the parts of a Quantized: data, scale and, in kWScale, the scale for its input.
struct Description {
  fp8mm_type format;
  bool fits_rows;
  bool fits_tensor;
};
Description describe(Caller& caller, const Options& options);

// Runs any operation that computes.
inline void compute(Caller& caller, Operation operation, const Options& options) {
  switch (operation) {
    case Operation::kQuantizeRows:
    case Operation::kQuantizeTensor:
      return quantize(caller, operation == Operation::kQuantizeTensor, options);
    case Operation::kDequantize:
      return dequantize(caller, options);
    default:
      return multiply(caller, operation, options);
  }
}

}  // namespace fp8mm::bindings

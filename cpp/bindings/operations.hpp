// Python's operations, written once for every framework.
//
// Each one checks how its arrays' shapes, types and devices fit together, which fp8mm.h can't see, and leaves
// the rest to the core. All refusals that don't depend on an address come before the first allocation.
#pragma once

#include <string>

#include "bindings/caller.hpp"

namespace fp8mm::bindings {

// `operation` is gemm or a layer. The output goes to the array in slot kOut, or else to a new result.
void multiply(Caller& caller, Operation operation, const Options& options);
std::string explain(Caller& caller, const Options& options);

// The results are the data and then the scale, unless the call gives a fixed one. If no single stride reaches
// all rows of x, each row gets a scale even with `per_tensor`. With `both`, x is a matrix, and the data and
// the scale of the transpose follow.
void quantize(Caller& caller, const Options& options);
// The results are the values, the metadata and the scale.
void sparsify(Caller& caller, const Options& options);
void dequantize(Caller& caller, const Options& options);

// What describe() finds when it checks the parts of a Quantized or a Sparse24.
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
      return quantize(caller, options);
    case Operation::kSparsify:
      return sparsify(caller, options);
    case Operation::kDequantize:
      return dequantize(caller, options);
    default:
      return multiply(caller, operation, options);
  }
}

}  // namespace fp8mm::bindings

// If no single stride reaches all rows of a float x, each run of rows (rows.hpp) needs a product of its own,
// and each product reads all the weights. Quantising the runs into one matrix first leaves a single product.
#pragma once

#include "bindings/operands.hpp"

namespace fp8mm::bindings {

class JoinedInput {
 public:
  // Takes the norm and the activation out of `args`, whose weight says how to quantise.
  JoinedInput(const Array& floats, fp8mm_linear_args& args);

  size_t bytes() const;
  // Quantises x into `memory`, which has bytes() bytes of any alignment, and points `values` and `scale` into
  // it.
  void fill(char* memory, void* stream);

  Array values;
  Scale scale;

 private:
  int64_t value_bytes() const;
  bool has_fixed_scale() const { return args_.flags & FP8MM_FIXED_SCALE; }

  const Array floats_;
  fp8mm_quantize_args args_{};
};

}  // namespace fp8mm::bindings

// A float x whose rows no one stride spans would take a product for each run of rows, and each would read all
// the weights. Quantising the runs into one matrix first leaves a single product.
#pragma once

#include "bindings/operands.hpp"

namespace fp8mm::bindings {

class JoinedInput {
 public:
  // Takes the norm and the activation out of `args`, whose weight says how to quantise.
  JoinedInput(const Array& floats, fp8mm_linear_args& args);

  size_t bytes() const;
  // Quantises into that many bytes, of any alignment, and points the two arrays at them.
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

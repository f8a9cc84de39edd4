// The arrays of gemm or a layer, checked against each other.
#pragma once

#include <optional>

#include "bindings/operands.hpp"
#include "bindings/operations.hpp"
#include "bindings/rows.hpp"

namespace fp8mm::bindings {

// Where x gets quantised, `a` and `a_scale` are its quantised copy. That and a result get their memory later.
struct Product {
  Product(Caller& caller, Operation operation, const Options& options);

  std::optional<Array> x;
  bool fixed_scale = false;
  Array a, b, d;
  Scale a_scale, b_scale;
  std::optional<Array> bias, indices;
  Walk walk = Walk::kRows;  // Over a, a_scale and d.
  size_t scale_bytes = 0;   // Of an a_scale that still needs its memory.
  fp8mm_gemm_args args{};   // Without m, a, a_scale, d, the stream and the scratch.
};

// The row stride of the quantised x: the fast kernels need rows that start on 16-byte boundaries.
inline int64_t padded(int64_t cols) {
  constexpr int64_t kRowAlignment = 16;
  return (cols + kRowAlignment - 1) / kRowAlignment * kRowAlignment;
}

}  // namespace fp8mm::bindings

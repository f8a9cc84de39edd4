// From finished sums to elements of d.
#pragma once

#include "backends/gpu/tiling.hpp"
#include "backends/sycl/elements.hpp"

namespace fp8mm::intel {

// What a finished sum still needs of a row's scale. Scales that vary along k have gone into it already.
inline float final_factor(const Gemm& gemm, const Scale& scale, uint32_t row) {
  return scale.values.type && !gpu::scales_vary_along_k(gemm) ? load_scale(scale, row, 0) : 1.0f;
}

// One column of d, which must exist.
class Column {
 public:
  Column(const Gemm& gemm, int64_t col)
      : d_(gemm.d),
        col_(col),
        factor_(final_factor(gemm, gemm.b_scale, col)),
        bias_(gemm.epilogue.bias.type ? load_float(gemm.epilogue.bias, 0, col) : 0.0f) {}

  void store(int64_t row, float sum, float row_factor) const {
    store_float(d_, row, col_, sycl::fma(sum * row_factor, factor_, bias_));
  }

 private:
  Matrix d_;
  int64_t col_;
  float factor_, bias_;
};

}  // namespace fp8mm::intel

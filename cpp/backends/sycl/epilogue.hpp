// From finished sums to elements of d.
#pragma once

#include "backends/gpu/tiling.hpp"
#include "backends/sycl/elements.hpp"
#include "core/epilogue.hpp"
#include "core/features.hpp"

namespace fp8mm::intel {

// What a finished sum still needs of a row's scale. Scales that vary along k have gone into it already.
inline float final_scale(const Gemm& gemm, const Scale& scale, uint32_t row) {
  return gpu::scales_vary_along_k(gemm) ? 1.0f : load_scale(scale, row, 0);
}

// One column of d, which must exist.
class Column {
 public:
  // The features that this epilogue fuses. A gate needs two columns, so it is left to a pass.
  static constexpr Features kTakes = kActivation | kResidual;

  Column(const Gemm& gemm, int64_t col)
      : gemm_(gemm),
        col_(col),
        scale_(final_scale(gemm, gemm.b_scale, col)),
        bias_(gemm.epilogue.bias.type ? load_float(gemm.epilogue.bias, 0, col) : 0.0f) {}

  void store(int64_t row, float sum, float a_scale) const {
    const Epilogue& epilogue = gemm_.epilogue;
    const float residual = epilogue.residual.type ? load_float(epilogue.residual, row, col_) : kNoResidual;
    float value = scale_sum(sum, a_scale, scale_, bias_);
    with_activation<false>(epilogue.activation, [&](auto known) {
      value = finish(decltype(known)::value, value, 0.0f, residual);
    });
    store_float(gemm_.d, row, col_, value);
  }

 private:
  const Gemm& gemm_;
  int64_t col_;
  float scale_, bias_;
};

}  // namespace fp8mm::intel

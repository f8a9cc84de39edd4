// What an XMX kernel is launched with.
#pragma once

#include "backends/sycl/xmx/widen.hpp"
#include "core/problem.hpp"

namespace fp8mm::intel::xmx {

struct Params {
  Gemm gemm;
  Widening a_widening, b_widening;
  float unit;        // The power of two that widening takes from each product.
  int scale_cols;    // Each run of this many columns shares its scales. It is a multiple of kStepK.
  bool block_loads;  // Whether both operands allow block loads.
};

}  // namespace fp8mm::intel::xmx

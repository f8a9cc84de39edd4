// A call after validation: what the core hands to a back end. Plain data, so kernels can take it by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "fp8mm.h"

namespace fp8mm {

// Strides are in elements. Those of a dimension of size 1 mean nothing, so the core sets them: a single
// column has col_stride 1, and a single row has row_stride 0.
struct Matrix {
  void* data;
  fp8mm_type type;
  int64_t row_stride;
  int64_t col_stride;
};

// Floats along one dimension: a scale for each row, or a bias. Stride 0 repeats one value, which is how a
// tensor scale reaches a GEMM.
struct Vector {
  void* data;
  fp8mm_type type;
  int64_t stride;
};

// Back ends see m > 0 and n > 0. k may be 0.
struct Gemm {
  int64_t m, n, k;
  Matrix a, b, d;
  Vector a_scale, b_scale;
  Vector bias;  // Absent if its data is null.
  bool fast_accum;
  bool batch_invariant;
  bool constant_weights;
  int max_sms;    // 0 is all.
  void* scratch;  // Aligned to kScratchAlignment, and as large as the kernel's estimate asked.
};

inline constexpr size_t kScratchAlignment = 256;

// rows or cols may be 0 when there are still scales to write.
struct Quantize {
  int64_t rows, cols;
  Matrix x, q;
  Vector scale;  // float32 unless fixed_scale.
  bool per_tensor;
  bool fixed_scale;
  bool power_of_two;
  fp8mm_activation activation;
  float amax_limit;  // Infinity if there is none.
};

// Back ends see rows > 0 and cols > 0.
struct Dequantize {
  int64_t rows, cols;
  Matrix q, x;
  Vector scale;
};

}  // namespace fp8mm

// Checks an array for the part that it plays in a call.
#pragma once

#include "bindings/array.hpp"

namespace fp8mm::bindings {

// A scale of shape [..., 1] beside its matrix [..., cols]. A tensor's has strides of zero.
struct Scale {
  Array values;
  bool per_tensor;
};

// Floats [..., cols].
void expect_floats(const Array& array);

// FP8 [..., cols]. `format`, unless it is 0, becomes the type of bytes, and has to be that of anything else.
void expect_fp8(Array& array, fp8mm_type format);

void expect_same_device(const Array& array, const Array& first);

// Whether a scale has one element for each row of `matrix`, as [...] or [..., 1].
bool fits_rows(const Shape& scale, const Shape& matrix);

Scale as_scale(Array scale, const Array& matrix);

// A scale for matrices of any size.
void expect_one_element(const Array& scale, const Array& first);

// The shape of `x` after the activation.
Shape activated_shape(const Array& x, fp8mm_activation activation);

}  // namespace fp8mm::bindings

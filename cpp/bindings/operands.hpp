// Checks an array for the part that it plays in a call.
#pragma once

#include <optional>

#include "bindings/caller.hpp"

namespace fp8mm::bindings {

inline constexpr Block kRow{1, FP8MM_WHOLE};
inline constexpr Block kMatrix{FP8MM_WHOLE, FP8MM_WHOLE};

// `values` has as many dimensions as its matrix [..., rows, cols], with strides of zero where it repeats.
struct Scale {
  Array values;
  Block block;
  bool by_matrix = false;  // Blocks start anew in each matrix, so leading dimensions can't count as rows.
};

// Expects floats of the shape [..., cols].
void expect_floats(const Array& array);

void expect_integers(const Array& array);

// Expects FP8 of the shape [..., cols]. Unless `format` is 0, a uint8 array takes it as its type, and any
// other array must have it already.
void expect_fp8(Array& array, fp8mm_type format);

void expect_same_device(const Array& array, const Array& first);

// Whether a scale has one element for each row of `matrix`, as [...] or [..., 1].
bool fits_rows(const Shape& scale, const Shape& matrix);

// Whether a scale has one element in all, or one for each matrix as [..., 1, 1].
bool fits_matrices(const Shape& scale, const Shape& matrix);

// The shape of the scales of `matrix`.
Shape grid(const Shape& matrix, Block block);

Scale as_scale(Array scale, const Array& matrix, Block block = {});

// Expects a scale of one element, which suits an input of any size.
void expect_one_element(const Array& scale, const Array& first);

// The shape of `x` after the activation.
Shape activated_shape(const Array& x, fp8mm_activation activation);

// The weight of a norm of `x`, if the call has one.
std::optional<Array> read_norm_weight(Caller& caller, const Array& x);

inline fp8mm_norm with_weight(fp8mm_norm norm, const std::optional<Array>& weight) {
  if (weight) norm.weight = as_vector(*weight);
  return norm;
}

}  // namespace fp8mm::bindings

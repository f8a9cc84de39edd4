// The operands that Python's Quantized and Sparse24 hold.
#pragma once

#include "bindings/caller.hpp"
#include "bindings/operands.hpp"

namespace fp8mm::bindings {

// FP8 [..., cols], with the last two dimensions swapped back if they are stored transposed. The values of a
// 2:4 operand get its leading dimensions.
Array read_values(Caller& caller, Slot slot, const Form& form);

// `operand` is the slot of the values. read_meta() is only for a 2:4 form.
Scale read_scale(Caller& caller, Slot operand, const Form& form, const Array& values);
Array read_meta(Caller& caller, Slot operand, const Form& form, const Array& values);

// The shape of the matrix that `values` stands for.
inline const Shape& dense_shape(const Array& values, const Form& form) {
  return form.is_sparse() ? form.sparse_shape : values.shape;
}

// The shapes in which a 2:4 matrix of the shape `dense` is stored.
Shape values_shape(const Shape& dense);
Shape meta_shape(const Shape& dense);

// Gives [rows, cols] the leading dimensions of `dense`, which has as many rows.
void unfold(Array& matrix, const Shape& dense);

}  // namespace fp8mm::bindings

#include "bindings/stored.hpp"

#include "bindings/failure.hpp"

namespace fp8mm::bindings {
namespace {

constexpr int64_t kPadding = FP8MM_SPARSE_PADDING;

void expect_part(const Array& part, const Shape& wanted, const Shape& dense) {
  if (part.shape == wanted) return;
  invalid(part.name, " is ", part.shape, ", but a 2:4 array of the shape ", dense, " needs ", wanted,
          "; pass the parts that sparsify made together. Only multiples of ", kPadding, " can be split");
}

}  // namespace

Shape values_shape(const Shape& dense) { return {2, {dense.rows(), round_up(dense.cols(), kPadding) / 2}}; }

Shape meta_shape(const Shape& dense) {
  return {3, {divide_up(dense.cols(), kPadding), round_up(dense.rows(), kPadding), kMetaBytes}};
}

void unfold(Array& matrix, const Shape& dense) {
  const int64_t row_stride = matrix.strides[0], col_stride = matrix.strides[1];
  matrix.shape = dense.with_cols(matrix.shape.cols());
  set_row_major_strides(matrix, row_stride);
  matrix.strides[dense.rank - 1] = col_stride;
}

Array read_values(Caller& caller, Slot slot, const Form& form) {
  Array values = caller.read(slot);
  if (form.transposed) transpose(values);
  expect_fp8(values, form.format);
  if (form.is_sparse()) {
    expect_part(values, values_shape(form.sparse_shape), form.sparse_shape);
    unfold(values, form.sparse_shape);
  }
  return values;
}

Scale read_scale(Caller& caller, Slot operand, const Form& form, const Array& values) {
  const Slot slot = slot_of(operand, kScale);
  if (!form.is_sparse()) return as_scale(caller.read(slot), values, form.block);
  Array rows = row_major(values.name, values_shape(form.sparse_shape), values.type, 0);
  rows.device = values.device;
  Scale scale = as_scale(caller.read(slot), rows);
  unfold(scale.values, form.sparse_shape);
  return scale;
}

Array read_meta(Caller& caller, Slot operand, const Form& form, const Array& values) {
  Array meta = caller.read(slot_of(operand, kMeta));
  if (meta.type != kBytes)
    invalid(meta.name, " is ", type_name(meta), ", but must be uint8; view it as that");
  expect_same_device(meta, values);
  expect_part(meta, meta_shape(form.sparse_shape), form.sparse_shape);
  return meta;
}

}  // namespace fp8mm::bindings

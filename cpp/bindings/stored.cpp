#include "bindings/stored.hpp"

#include <algorithm>

#include "bindings/failure.hpp"

namespace fp8mm::bindings {
namespace {

constexpr int64_t kPadding = FP8MM_SPARSE_PADDING;
constexpr int64_t kColumnsPerMetaByte = 8;

void expect_part(const Array& part, const Shape& wanted, const Shape& dense) {
  if (part.shape == wanted) return;
  invalid(part.name, " is ", part.shape, ", but a 2:4 array of the shape ", dense, " needs ", wanted,
          "; pass the parts that sparsify made together. Only multiples of ", kPadding, " can be split");
}

}  // namespace

Form::Form(std::span<const int64_t> integers) {
  const int64_t rank = std::ssize(integers) - kFields;
  if (rank < 0 || rank > kMaxRank) {
    unsupported("shape has ", rank, " dimensions, but fp8mm takes at most ", kMaxRank, "; reshape it");
  }
  format = static_cast<fp8mm_type>(integers[0]);
  block = {static_cast<int32_t>(integers[1]), static_cast<int32_t>(integers[2])};
  transposed = integers[3] != 0;
  sparse_shape.rank = static_cast<int>(rank);
  std::ranges::copy(integers.subspan(kFields), sparse_shape.sizes);
}

Shape values_shape(const Shape& dense) {
  return {2, {dense.rows(), ceil_div(dense.cols(), kPadding) * kPadding / 2}};
}

Shape meta_shape(const Shape& dense) {
  const int64_t rows = ceil_div(dense.rows(), kPadding) * kPadding;
  return {3, {ceil_div(dense.cols(), kPadding), rows, kPadding / kColumnsPerMetaByte}};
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

Scale read_scale(Caller& caller, Slot slot, const Form& form, const Array& values) {
  if (!form.is_sparse()) return as_scale(caller.read(slot), values, form.block);
  Array rows = row_major(values.name, values_shape(form.sparse_shape), values.type, 0);
  rows.device = values.device;
  Scale scale = as_scale(caller.read(slot), rows);
  unfold(scale.values, form.sparse_shape);
  return scale;
}

std::optional<Array> read_meta(Caller& caller, const Form& form, const Array& values) {
  if (!form.is_sparse()) return std::nullopt;
  Array meta = caller.read(kIndices);
  if (meta.type != kBytes)
    invalid(meta.name, " is ", type_name(meta), ", but must be uint8; view it as that");
  expect_same_device(meta, values);
  expect_part(meta, meta_shape(form.sparse_shape), form.sparse_shape);
  return meta;
}

}  // namespace fp8mm::bindings

#include "bindings/layer.hpp"

#include "bindings/failure.hpp"
#include "core/activations.hpp"

namespace fp8mm::bindings {
namespace {

Array read_input(Caller& caller, const Form& form, bool is_fp8) {
  Array x = is_fp8 ? read_values(caller, kX, form) : caller.read(kX);
  if (!is_fp8) expect_floats(x);
  return x;
}

fp8mm_matrix as_bias(const Array& bias, const Weight& weight) {
  expect_floats(bias);
  expect_same_device(bias, weight.values);
  const bool stacked = weight.is_stack();
  const Shape wanted = stacked ? Shape{2, {weight.shape.sizes[0], weight.rows()}} : Shape{1, {weight.rows()}};
  if (stacked ? bias.shape != wanted : bias.shape.rows() != 1 || bias.shape.cols() != wanted.cols()) {
    invalid(bias.name, " is ", bias.shape, ", but ", weight.values.name, " has ", wanted.cols(),
            stacked ? " rows in each matrix" : " rows", "; pass it as ", wanted);
  }
  fp8mm_matrix matrix = as_vector(bias);
  if (stacked) matrix.batch_stride = bias.strides[0];
  return matrix;
}

Scale read_scale_or_row(Caller& caller, Slot slot, const Array& values) {
  Array scale = caller.read(slot);
  const int rank = values.shape.rank;
  if (scale.shape.rank == rank && scale.shape.sizes[rank - 2] == 1 &&
      scale.shape.cols() == values.shape.sizes[rank - 2]) {
    transpose(scale);
  }
  return as_scale(scale, values);
}

}  // namespace

Weight::Weight(Caller& caller, Slot first_slot, const Form& form)
    : slot(first_slot),
      form(form),
      values(read_values(caller, slot, form)),
      shape(dense_shape(values, form)) {}

fp8mm_weight Weight::complete(Caller& caller, bool scale_may_be_a_row) {
  const Scale scale = scale_may_be_a_row ? read_scale_or_row(caller, slot_of(slot, kScale), values)
                                         : read_scale(caller, slot, form, values);
  parts[kScale] = scale.values;
  const Runs matrices({&values, &scale.values}, is_stack() ? Walk::kBatch : Walk::kRows);
  fp8mm_weight weight{};
  weight.values = matrices.matrix(values, 0);
  weight.scale = matrices.scale(scale, 0);
  weight.input_flags = form.input_flags;
  weight.input_amax_limit = form.input_amax_limit;
  if (form.is_sparse()) weight.meta = as_batch(parts[kMeta].emplace(read_meta(caller, slot, form, values)));
  if (caller.has(slot_of(slot, kInputScale))) {
    const Array& input_scale = parts[kInputScale].emplace(caller.read(slot_of(slot, kInputScale)));
    expect_one_element(input_scale, values);
    weight.input_scale = fp8mm_vector(input_scale.data, input_scale.type);
  }
  if (caller.has(slot_of(slot, kBias)))
    weight.bias = as_bias(parts[kBias].emplace(caller.read(slot_of(slot, kBias))), *this);
  return weight;
}

Layer::Layer(Caller& caller, const Options& options, bool x_is_fp8)
    : x(read_input(caller, options.x, x_is_fp8)), norm_weight(read_norm_weight(caller, x)) {}

void Layer::read_output(Caller& caller, const Options& options, int64_t cols) {
  const Shape shape = x.shape.with_cols(cols);
  const auto expect_result = [&](Array& array) {
    options.saturates && &array == &out ? expect_fp8(array, 0) : expect_floats(array);
    expect_same_device(array, x);
    if (array.shape != shape)
      invalid(array.name, " is ", array.shape, ", but the result is ", shape, "; pass that shape");
  };
  if (caller.has(kResidual)) expect_result(residual.emplace(caller.read(kResidual)));
  fp8mm_type type = options.out_type;
  if (!caller.has(kOut)) {
    if (type == 0)
      type = !is_float(x.type) ? caller.default_type() : x.type == FP8MM_FLOAT64 ? FP8MM_FLOAT32 : x.type;
    out = row_major("out", shape, type, cols);
    return;
  }
  expect_result(out = caller.read(kOut));
  if (out.read_only) invalid(out.name, " is read-only; pass a writable array");
  if (type != 0 && type != out.type) {
    invalid("out_dtype is ", type_name(type), ", but out is ", type_name(out), "; leave out_dtype out");
  }
}

void Layer::expect_output_apart(const Weight& weight, std::initializer_list<const Array*> others) const {
  expect_no_self_overlap(out);
  for (const Array* same_rows : {&x, pointer_to(residual)}) {
    if (same_rows && !are_one_array(out, *same_rows)) expect_apart(out, *same_rows);
  }
  expect_apart(out, weight.values);
  for (const std::optional<Array>& part : weight.parts) {
    if (part) expect_apart(out, *part);
  }
  if (norm_weight) expect_apart(out, *norm_weight);
  for (const Array* other : others) {
    if (other) expect_apart(out, *other);
  }
}

int64_t activated_rows(const Weight& weight, const char* argument, fp8mm_activation activation) {
  if (!is_gated(activation)) return weight.rows();
  if (weight.rows() % 2 != 0) {
    invalid(weight.values.name, " has ", weight.rows(), " rows, but the ", argument, " ",
            kActivationNames[activation],
            " needs an even number; pass the gates and then as many ups, as concatenate([gate, up]) does");
  }
  return weight.rows() / 2;
}

}  // namespace fp8mm::bindings

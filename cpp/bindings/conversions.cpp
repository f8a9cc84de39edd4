// quantize, dequantize, and the checks of a Quantized.
#include "bindings/conversions.hpp"

#include "bindings/failure.hpp"
#include "bindings/operations.hpp"
#include "bindings/rows.hpp"

namespace fp8mm::bindings {
namespace {

Scale new_scale(Caller& caller, const Shape& matrix, bool per_tensor) {
  Scale scale{row_major("scale", matrix.with_cols(1), FP8MM_FLOAT32, per_tensor ? 0 : 1), per_tensor};
  scale.values.data = caller.result(per_tensor ? Shape{} : scale.values.shape, FP8MM_FLOAT32);
  return scale;
}

// Fails where the device has no plug-in, before anything is allocated and while JAX is still tracing.
void expect_usable(fp8mm_device device) {
  int32_t count;
  check(fp8mm_device_count(device.backend, &count));
}

}  // namespace

void quantize_rows(fp8mm_quantize_args args, const Array& x, const Array& q, const Scale& scale) {
  const Runs runs{&x, &q, &scale.values};
  args.struct_size = sizeof args;
  args.rows = runs.rows();
  args.cols = q.shape.cols();
  for (int64_t run = 0; run < runs.count(); ++run) {
    args.x = runs.matrix(x, run);
    args.q = runs.matrix(q, run);
    args.scale = runs.scale(scale, run);
    check(fp8mm_quantize(&args));
  }
}

void quantize(Caller& caller, bool per_tensor, const Options& options) {
  const Array x = caller.read(kX);
  expect_floats(x);
  const Shape shape = activated_shape(x, options.activation);
  const bool fixed = caller.has(kXScale);
  Scale scale;
  if (fixed) scale = as_scale(caller.read(kXScale), x);
  expect_usable(x.device);

  fp8mm_quantize_args args{};
  args.device = x.device;
  args.stream = caller.stream(x.device);
  args.flags = options.flags | (fixed ? FP8MM_FIXED_SCALE : 0);
  args.activation = options.activation;
  args.amax_limit = options.amax_limit;
  Array q = row_major("q", shape, options.x_format, shape.cols());
  q.data = caller.result(shape, q.type);
  if (!fixed) scale = new_scale(caller, shape, per_tensor && Runs{&x}.count() == 1);
  caller.run([&] { quantize_rows(args, x, q, scale); });
}

void dequantize(Caller& caller, const Options& options) {
  Array q = caller.read(kX);
  expect_fp8(q, options.x_format);
  const Scale scale = as_scale(caller.read(kXScale), q);
  expect_usable(q.device);

  Array x = row_major("x", q.shape, options.out_type, q.shape.cols());
  const Runs runs{&q, &scale.values, &x};
  fp8mm_dequantize_args args{};
  args.struct_size = sizeof args;
  args.device = q.device;
  args.stream = caller.stream(q.device);
  args.rows = runs.rows();
  args.cols = q.shape.cols();
  x.data = caller.result(x.shape, x.type);
  caller.run([&] {
    for (int64_t run = 0; run < runs.count(); ++run) {
      args.q = runs.matrix(q, run);
      args.scale = runs.scale(scale, run);
      args.x = runs.matrix(x, run);
      check(fp8mm_dequantize(&args));
    }
  });
}

Description describe(Caller& caller, const Options& options) {
  Array data = caller.read(kX);
  expect_fp8(data, options.x_format);
  const Array values = caller.read(kXScale);
  const Scale scale = as_scale(values, data);
  if (caller.has(kWScale)) expect_one_element(caller.read(kWScale), data);
  return {data.type, !scale.per_tensor, values.shape.elements() == 1};
}

}  // namespace fp8mm::bindings

// quantize, sparsify, dequantize, and the checks of a Quantized or a Sparse24.
#include "bindings/failure.hpp"
#include "bindings/operations.hpp"
#include "bindings/rows.hpp"
#include "bindings/stored.hpp"

namespace fp8mm::bindings {
namespace {

constexpr Slot kXScale = slot_of(kX, kScale);

Array new_array(Caller& caller, const char* name, const Shape& shape, fp8mm_type type) {
  Array array = row_major(name, shape, type, shape.cols());
  array.data = caller.result(shape, type);
  return array;
}

Scale new_scale(Caller& caller, const Shape& matrix, Block block) {
  return {new_array(caller, "scale", grid(matrix, block), FP8MM_FLOAT32), block, block.rows > 1};
}

Scale new_tensor_scale(Caller& caller, const Shape& matrix) {
  Scale scale{row_major("scale", matrix.with_cols(1), FP8MM_FLOAT32, 0), kMatrix};
  scale.values.data = caller.result(Shape{}, FP8MM_FLOAT32);
  return scale;
}

// Fails where the device has no plug-in, before anything is allocated and while JAX is still tracing.
void expect_usable(fp8mm_device device) {
  int32_t count;
  check(fp8mm_device_count(device.backend, &count));
}

void quantize_both(Caller& caller, const Options& options) {
  const Array x = caller.read(kX);
  expect_floats(x);
  if (x.shape.rank != 2) invalid(x.name, " is ", x.shape, "; pass a matrix");
  const Runs runs{&x};
  fp8mm_quantize_args args{};
  Shape shape = activated_shape(x, options.activation);
  if (caller.has(kResidual)) {
    const Array gradient = caller.read(kResidual);
    expect_floats(gradient);
    expect_same_device(gradient, x);
    if (gradient.shape != shape) invalid(gradient.name, " is ", gradient.shape, "; pass ", shape);
    args.gradient = Runs{&gradient}.matrix(gradient, 0);
    shape = x.shape;
  }
  expect_usable(x.device);

  args.struct_size = sizeof args;
  args.device = x.device;
  args.stream = caller.stream(x.device);
  args.rows = shape.rows();
  args.cols = shape.cols();
  args.activation = options.activation;
  args.x = runs.matrix(x, 0);
  const Block block = options.x.block.rows > 0 ? options.x.block : kRow;
  const auto allocate = [&](fp8mm_matrix& codes, fp8mm_scale& scale) {
    codes = fp8mm_row_major(caller.result(shape, options.x.format), options.x.format, shape.cols());
    const Shape scales = grid(shape, block);
    scale = {fp8mm_row_major(caller.result(scales, FP8MM_FLOAT32), FP8MM_FLOAT32, scales.cols()), block.rows,
             block.cols};
  };
  allocate(args.q, args.scale);
  std::swap(shape.sizes[0], shape.sizes[1]);
  allocate(args.transposed, args.transposed_scale);
  caller.run([&] { check(fp8mm_quantize(&args)); });
}

}  // namespace

void quantize(Caller& caller, const Options& options) {
  if (options.both) return quantize_both(caller, options);
  Array x = caller.read(kX);
  if (options.x.transposed) transpose(x);
  expect_floats(x);
  const Shape shape = activated_shape(x, options.activation);
  Array q = row_major(x.name, shape, options.x.format, shape.cols());
  q.device = x.device;
  const bool fixed = caller.has(kXScale);
  Scale scale;
  if (fixed) scale = as_scale(caller.read(kXScale), q, options.x.block);
  const std::optional<Array> norm_weight = read_norm_weight(caller, x);
  expect_usable(x.device);

  fp8mm_quantize_args args{};
  args.struct_size = sizeof args;
  args.norm = with_weight(options.norm, norm_weight);
  args.device = x.device;
  args.stream = caller.stream(x.device);
  args.flags = (options.power_of_two ? FP8MM_POWER_OF_TWO : 0) | (fixed ? FP8MM_FIXED_SCALE : 0);
  args.activation = options.activation;
  args.amax_limit = options.amax_limit;
  q.data = caller.result(shape, q.type);
  if (!fixed) {
    const Block block = options.x.block.rows > 0 ? options.x.block : kRow;
    scale = options.per_tensor && Runs{&x}.count() == 1 ? new_tensor_scale(caller, shape)
                                                        : new_scale(caller, shape, block);
  }
  const Runs runs({&x, &q, &scale.values}, walk_for(scale));
  args.rows = runs.rows();
  args.cols = shape.cols();
  const auto work = [&] {
    for (int64_t run = 0; run < runs.count(); ++run) {
      args.x = runs.matrix(x, run);
      args.q = runs.matrix(q, run);
      args.scale = runs.scale(scale, run);
      check(fp8mm_quantize(&args));
    }
  };
  caller.run(std::cref(work));
}

void sparsify(Caller& caller, const Options& options) {
  const Array x = caller.read(kX);
  expect_floats(x);
  const Shape shape = activated_shape(x, options.activation);
  const Runs runs{&x};
  // Each call writes the padding after its rows, so runs can't be joined.
  if (runs.count() > 1) {
    unsupported(x.name, " is ", x.shape, ", and no one stride spans its rows, which sparsify needs; ",
                "pass a contiguous copy");
  }
  const std::optional<Array> norm_weight = read_norm_weight(caller, x);
  expect_usable(x.device);

  fp8mm_sparsify_args args{};
  args.norm = with_weight(options.norm, norm_weight);
  args.struct_size = sizeof args;
  args.device = x.device;
  args.stream = caller.stream(x.device);
  args.rows = shape.rows();
  args.cols = shape.cols();
  args.activation = options.activation;
  args.x = runs.matrix(x, 0);
  const Shape values = values_shape(shape);
  args.values = fp8mm_row_major(caller.result(values, options.x.format), options.x.format, values.cols());
  args.meta = fp8mm_sparse_meta(caller.result(meta_shape(shape), kBytes), args.rows);
  args.scale = fp8mm_row_scale(caller.result(values.with_cols(1), FP8MM_FLOAT32), FP8MM_FLOAT32);
  caller.run([&] { check(fp8mm_sparsify(&args)); });
}

void dequantize(Caller& caller, const Options& options) {
  const Array q = read_values(caller, kX, options.x);
  const Scale scale = read_scale(caller, kX, options.x, q);
  const fp8mm_matrix meta =
      options.x.is_sparse() ? as_batch(read_meta(caller, kX, options.x, q)) : fp8mm_matrix{};
  expect_usable(q.device);

  fp8mm_dequantize_args args{};
  args.struct_size = sizeof args;
  args.device = q.device;
  args.stream = caller.stream(q.device);
  const Array x = new_array(caller, "x", dense_shape(q, options.x), options.out_type);
  if (x.shape.elements() == 0) return;
  const Runs runs({&q, &scale.values, &x}, walk_for(scale));
  args.rows = runs.rows();
  args.cols = x.shape.cols();
  args.meta = meta;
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
  const Array data = read_values(caller, kX, options.x);
  if (const Slot slot = slot_of(kW, kInputScale); caller.has(slot))
    expect_one_element(caller.read(slot), data);
  if (options.x.is_sparse()) {
    read_meta(caller, kX, options.x, data);
    read_scale(caller, kX, options.x, data);
    return {data.type, false, false};
  }
  const Array values = caller.read(kXScale);
  as_scale(values, data, options.x.block);
  return {data.type, fits_rows(values.shape, data.shape), fits_matrices(values.shape, data.shape)};
}

}  // namespace fp8mm::bindings

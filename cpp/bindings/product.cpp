#include "bindings/product.hpp"

#include "bindings/failure.hpp"
#include "bindings/rows.hpp"

namespace fp8mm::bindings {
namespace {

void read_weights(Caller& caller, Product& product, bool is_gemm, fp8mm_type format) {
  Array& b = product.b = caller.read(kW);
  expect_fp8(b, format);
  if (b.shape.rank == 3) {
    unsupported(b.name, " is ", b.shape,
                ", but batches of weights aren't supported; multiply by each [N, K] in turn");
  }
  if (b.shape.rank != 2) invalid(b.name, " is ", b.shape, ", but must be a matrix [N, K]");

  const Array& input = product.x ? *product.x : product.a;
  expect_same_device(b, input);
  if (product.a.shape.cols() != b.shape.cols()) {
    invalid(b.name, " is ", b.shape, ", but ", input.name, " is ", input.shape,
            ", which gives K = ", product.a.shape.cols(), "; ", b.name, " must be [N, K], so pass ",
            is_gemm ? "b.T" : "the transpose", " if it is [K, N]");
  }

  Array scale = caller.read(kWScale);
  if (is_gemm && scale.shape.rank == 2 && scale.shape.sizes[0] == 1 && scale.shape.cols() == b.shape.rows()) {
    std::swap(scale.shape.sizes[0], scale.shape.sizes[1]);
    std::swap(scale.strides[0], scale.strides[1]);
  }
  product.b_scale = as_scale(std::move(scale), b);

  if (!caller.has(kBias)) return;
  const Array& bias = product.bias.emplace(caller.read(kBias));
  expect_floats(bias);
  expect_same_device(bias, b);
  if (bias.shape.rows() != 1 || bias.shape.cols() != b.shape.rows()) {
    invalid(bias.name, " is ", bias.shape, ", but ", b.name, " has ", b.shape.rows(), " rows; pass it as [",
            b.shape.rows(), "]");
  }
}

void read_output(Caller& caller, Product& product, fp8mm_type type) {
  const Shape shape = product.a.shape.with_cols(product.b.shape.rows());
  if (!caller.has(kOut)) {
    if (type == 0) type = product.x ? product.x->type : caller.default_type();
    product.d = row_major("out", shape, type, shape.cols());
    return;
  }
  const Array& d = product.d = caller.read(kOut);
  expect_floats(d);
  expect_same_device(d, product.b);
  if (d.read_only) invalid(d.name, " is read-only; pass a writable array");
  if (d.shape != shape) invalid(d.name, " is ", d.shape, ", but the result is ", shape, "; pass that shape");
  if (type != 0 && type != d.type) {
    invalid("out_dtype is ", type_name(type), ", but out is ", type_name(d), "; leave out_dtype out");
  }
}

}  // namespace

Product::Product(Caller& caller, Operation operation, const Options& options) {
  const bool is_gemm = operation == Operation::kGemm;
  if (operation == Operation::kLinear) {
    x = caller.read(kX);
    expect_floats(*x);
    const Shape shape = activated_shape(*x, options.activation);
    const bool fnuz = options.w_format == FP8MM_E4M3FNUZ || options.w_format == FP8MM_E5M2FNUZ;
    a = row_major(x->name, shape, fnuz ? FP8MM_E4M3FNUZ : FP8MM_E4M3, padded(shape.cols()));
    a.device = x->device;
    fixed_scale = caller.has(kXScale);
  } else {
    a = caller.read(kX);
    expect_fp8(a, options.x_format);
  }
  read_weights(caller, *this, is_gemm, options.w_format);
  if (is_gemm && a.shape.rank != 2) {
    invalid("a is ", a.shape, ", but must be a matrix [M, K]; linear takes other shapes");
  }
  if (x && !fixed_scale) {
    a_scale = {row_major("x.scale", a.shape.with_cols(1), FP8MM_FLOAT32, 1), false};
  } else {
    a_scale = as_scale(caller.read(kXScale), a);
  }
  read_output(caller, *this, options.out_type);

  const Runs weights{&b, &b_scale.values};
  args.struct_size = sizeof args;
  args.device = b.device;
  args.n = b.shape.rows();
  args.k = b.shape.cols();
  args.b = weights.matrix(b, 0);
  args.b_scale = weights.scale(b_scale, 0);
  if (bias) args.bias = Runs{&*bias}.matrix(*bias, 0);
  args.flags = options.flags;
  args.max_sms = options.max_sms;
  args.kernel = *options.kernel ? options.kernel : nullptr;
}

}  // namespace fp8mm::bindings

#include "bindings/product.hpp"

#include "bindings/failure.hpp"
#include "bindings/stored.hpp"

namespace fp8mm::bindings {
namespace {

void read_input(Caller& caller, Product& product, Operation operation, const Options& options) {
  if (operation == Operation::kGemm || options.x.format != 0) {
    product.a = read_values(caller, kX, options.x);
    return;
  }
  Array x = caller.read(kX);
  expect_floats(x);
  if (operation == Operation::kSelective) {
    product.a = std::move(x);
    return;
  }
  const Shape shape = activated_shape(x, options.activation);
  const bool fnuz = options.w.format == FP8MM_E4M3FNUZ || options.w.format == FP8MM_E5M2FNUZ;
  product.a = row_major(x.name, shape, fnuz ? FP8MM_E4M3FNUZ : FP8MM_E4M3, padded(shape.cols()));
  product.a.device = x.device;
  product.x = std::move(x);
  product.fixed_scale = caller.has(kXScale);
}

// `a` and `b` are the dense shapes.
void expect_shapes(const Product& product, Operation operation, const Shape& a, const Shape& b) {
  const char *a_name = product.a.name, *b_name = product.b.name;
  const Shape& input = product.x ? product.x->shape : a;
  if (operation == Operation::kGrouped) {
    if (b.rank != 3 || b.sizes[0] == 0) {
      invalid("w is ", b, ", but must be one or more experts [G, N, K]; fp8mm.stack joins them");
    }
    if (a.rank != 2) invalid("x is ", input, ", but must be a matrix [M, K], sorted by expert; reshape it");
  } else if (b.rank == 3 && operation == Operation::kSelective) {
    invalid("w is ", b, ", but selective_linear takes no batch; pass one [N, K], or call linear");
  } else if (b.rank == 3) {
    if (a.rank != 3 || a.sizes[0] != b.sizes[0]) {
      invalid(b_name, " is a batch ", b, ", but ", a_name, " is ", input, "; pass ", a_name, " as [",
              b.sizes[0], ", M, K], or call grouped_linear for rows sorted by expert");
    }
  } else if (b.rank != 2) {
    invalid(b_name, " is ", b, ", but must be a matrix [N, K] or a batch [G, N, K]");
  }
  if (a.cols() != b.cols()) {
    invalid(b_name, " is ", b, ", but ", a_name, " is ", input, ", which gives K = ", a.cols(), "; ", b_name,
            " must be [N, K], so pass ", operation == Operation::kGemm ? "b.T" : "the transpose",
            " if it is [K, N]");
  }
  if (operation == Operation::kGemm && a.rank != b.rank) {
    invalid("a is ", a, ", but must be a matrix [M, K]; linear takes other shapes");
  }
}

// gemm also takes the scales of b as a row.
Scale read_b_scale(Caller& caller, const Array& b) {
  Array scale = caller.read(kWScale);
  const int rank = b.shape.rank;
  if (scale.shape.rank == rank && scale.shape.sizes[rank - 2] == 1 &&
      scale.shape.cols() == b.shape.sizes[rank - 2]) {
    transpose(scale);
  }
  return as_scale(std::move(scale), b);
}

// The scales for quantising x. Those of neighbouring rows are adjacent, and each column of them is aligned,
// so that a tile's arrive in one load.
void plan_a_scale(Product& product, Block w_block) {
  const Block block{1, w_block.cols > 0 ? w_block.cols : FP8MM_WHOLE};
  Array values = row_major("x.scale", grid(product.a.shape, block), FP8MM_FLOAT32, 1);
  const int64_t column_bytes = padded(values.shape.rows() * size_of(values.type));
  values.strides[values.shape.rank - 1] = column_bytes / size_of(values.type);
  product.scale_bytes = static_cast<size_t>(column_bytes) * values.shape.cols();
  product.a_scale = {std::move(values), block};
}

void read_bias(Caller& caller, Product& product) {
  const Array& bias = product.bias.emplace(caller.read(kBias));
  const Shape& b = product.b.shape;
  expect_floats(bias);
  expect_same_device(bias, product.b);
  const Shape wanted = b.rank == 3 ? Shape{2, {b.sizes[0], b.sizes[1]}} : Shape{1, {b.sizes[0]}};
  if (b.rank == 3 ? bias.shape != wanted : bias.shape.rows() != 1 || bias.shape.cols() != wanted.cols()) {
    invalid(bias.name, " is ", bias.shape, ", but ", product.b.name, " has ", wanted.cols(),
            b.rank == 3 ? " rows in each matrix" : " rows", "; pass it as ", wanted);
  }
  product.args.bias = fp8mm_strided(bias.data, bias.type, 0, bias.strides[bias.shape.rank - 1]);
  if (b.rank == 3) product.args.bias.batch_stride = bias.strides[0];
}

void read_group_sizes(Caller& caller, Product& product) {
  const Array& sizes = product.indices.emplace(caller.read(kIndices));
  const Shape wanted{1, {product.b.shape.sizes[0]}};
  if (sizes.type != FP8MM_INT32)
    invalid(sizes.name, " is ", type_name(sizes), ", but must be int32; convert it");
  expect_same_device(sizes, product.b);
  if (sizes.shape != wanted) {
    invalid(sizes.name, " is ", sizes.shape, ", but w has ", wanted.cols(), " experts; pass it as ", wanted);
  }
  product.args.group_sizes = fp8mm_strided(sizes.data, sizes.type, 0, sizes.strides[0]);
}

void read_sparse_meta(Caller& caller, Product& product, const Options& options) {
  const bool in_a = options.x.is_sparse();
  if (product.b.shape.rank != 2) {
    invalid("w is a batch ", dense_shape(product.b, options.w), ", but a product with a Sparse24 takes ",
            "none; multiply by each [N, K] in turn");
  }
  product.indices = read_meta(caller, in_a ? options.x : options.w, product.b);
  (in_a ? product.args.a_meta : product.args.b_meta) = as_batch(*product.indices);
}

void make_selective(Product& product) {
  if (product.args.n <= 1 || product.args.k == 0) product.args.b.row_stride = 1;
  if (product.args.b.row_stride != 1) {
    invalid("w is row-major, but selective_linear reads whole columns; pass w.column_major(), made once");
  }
  product.args.flags |= FP8MM_SELECTIVE;
}

void read_output(Caller& caller, Product& product, fp8mm_type type) {
  const Shape shape = product.a.shape.with_cols(product.args.n);
  if (!caller.has(kOut)) {
    if (type == 0)
      type = product.x ? product.x->type : is_float(product.a.type) ? product.a.type : caller.default_type();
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
  read_input(caller, *this, operation, options);
  b = read_values(caller, kW, options.w);
  expect_same_device(b, a);
  expect_shapes(*this, operation, dense_shape(a, options.x), dense_shape(b, options.w));
  b_scale =
      operation == Operation::kGemm ? read_b_scale(caller, b) : read_scale(caller, kWScale, options.w, b);
  if (x && !fixed_scale) {
    plan_a_scale(*this, options.w.block);
  } else if (is_float(a.type)) {
    a_scale = {row_major("x.scale", a.shape, 0, 0), {}};
  } else {
    a_scale = read_scale(caller, kXScale, options.x, a);
  }

  const bool stacked = b.shape.rank == 3;
  const Runs weights({&b, &b_scale.values}, stacked ? Walk::kBatch : Walk::kRows);
  walk = stacked && operation != Operation::kGrouped ? Walk::kBatch : walk_for(a_scale);
  args.struct_size = sizeof args;
  args.device = b.device;
  args.batch = stacked ? b.shape.sizes[0] : 0;
  args.n = b.shape.sizes[b.shape.rank - 2];
  args.k = dense_shape(b, options.w).cols();
  args.b = weights.matrix(b, 0);
  args.b_scale = weights.scale(b_scale, 0);
  args.flags = options.flags;
  args.max_sms = options.max_sms;
  args.kernel = *options.kernel ? options.kernel : nullptr;
  if (caller.has(kBias)) read_bias(caller, *this);
  if (operation == Operation::kGrouped) read_group_sizes(caller, *this);
  if (operation == Operation::kSelective) make_selective(*this);
  if (options.x.is_sparse() || options.w.is_sparse()) read_sparse_meta(caller, *this, options);
  read_output(caller, *this, options.out_type);
}

}  // namespace fp8mm::bindings

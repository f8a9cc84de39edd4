#include "bindings/failure.hpp"
#include "bindings/layer.hpp"

namespace fp8mm::bindings {

LinearLayer::LinearLayer(Caller& caller, Operation operation, const Options& options)
    : Layer(caller, options, operation == Operation::kGemm || options.x.format != 0),
      operation_(operation),
      w_(caller, kW, options.w) {
  expect_same_device(w_.values, x);
  expect_shapes(dense_shape(x, options.x), options);
  set_options(args, options);
  args.w = w_.complete(caller, operation == Operation::kGemm);
  args.batch = w_.is_stack() ? w_.shape.sizes[0] : 0;
  args.n = w_.rows();
  args.k = w_.shape.cols();
  args.output_activation = options.output_activation;
  if (is_fp8(x.type)) x_scale_ = read_scale(caller, kX, options.x, x);
  if (options.x.is_sparse()) args.x_meta = as_batch(x_meta_.emplace(read_meta(caller, kX, options.x, x)));
  if (operation == Operation::kGrouped) read_groups(caller);
  if (operation == Operation::kSelective) {
    if (args.n <= 1 || args.k == 0) args.w.values.row_stride = 1;
    if (args.w.values.row_stride != 1) {
      invalid("w is row-major, but selective_linear reads whole columns; pass w.column_major(), made once");
    }
    args.flags |= FP8MM_SELECTIVE;
  }
  read_output(caller, options, activated_rows(w_, "output_activation", options.output_activation));
  if (caller.has(kOutFactor)) {
    const Array factor = caller.read(kOutFactor);
    expect_one_element(factor, x);
    args.out_factor = fp8mm_vector(factor.data, factor.type);
  }

  const Array* scales = x_scale_ ? &x_scale_->values : nullptr;
  const Walk walk = w_.is_stack() && x.shape.rank == 3 ? Walk::kBatch
                    : x_scale_                         ? walk_for(*x_scale_)
                                                       : Walk::kRows;
  if (runs_.emplace(Runs::Arrays{&x, scales, &out, pointer_to(residual)}, walk).count() == 1) return;
  if (gains_by_joining()) {
    expect_output_apart(w_, {});
    runs_.emplace(Runs::Arrays{&joined.emplace(x, args).values, &out, pointer_to(residual)});
    return;
  }
  // 2:4 metadata is laid out for all the rows together, so it can't be cut into runs.
  if (x_meta_) {
    unsupported("no one stride spans the rows of out", residual ? " and residual" : "",
                ", which a Sparse24 x needs; pass contiguous arrays");
  }
  expect_output_apart(w_, {scales});
}

// `input` is the dense shape of x.
void LinearLayer::expect_shapes(const Shape& input, const Options& options) const {
  const char* w_name = w_.values.name;
  const Shape& w = w_.shape;
  const bool is_batch = input.rank == 3 && input.sizes[0] == w.sizes[0];
  if (operation_ == Operation::kGrouped) {
    if (w.rank != 3 || w.sizes[0] == 0) {
      invalid("w is ", w, ", but must be one or more experts [G, N, K]; fp8mm.stack joins them");
    }
    if (input.rank != 2 && !is_batch) {
      invalid("x is ", input, ", but must be a matrix [M, K], sorted by expert, or masked groups [",
              w.sizes[0], ", M, K]; reshape it");
    }
  } else if (w.rank == 3 && operation_ == Operation::kSelective) {
    invalid("w is ", w, ", but selective_linear takes no batch; pass one [N, K], or call linear");
  } else if (w.rank == 3 && !is_batch) {
    invalid(w_name, " is a batch ", w, ", but ", x.name, " is ", input, "; pass ", x.name, " as [",
            w.sizes[0], ", M, K], or call grouped_linear for rows sorted by expert");
  } else if (w.rank != 2 && w.rank != 3) {
    invalid(w_name, " is ", w, ", but must be a matrix [N, K] or a batch [G, N, K]");
  }
  const int64_t k = is_fp8(x.type) ? input.cols() : activated_shape(x, options.activation).cols();
  if (k != w.cols()) {
    invalid(w_name, " is ", w, ", but ", x.name, " is ", input, ", which gives K = ", k, "; ", w_name,
            " must be [N, K], so pass ", operation_ == Operation::kGemm ? "b.T" : "the transpose",
            " if it is [K, N]");
  }
  if (operation_ == Operation::kGemm && input.rank != w.rank) {
    invalid("a is ", input, ", but must be a matrix [M, K]; linear takes other shapes");
  }
  if (w.rank == 3 && (options.x.is_sparse() || options.w.is_sparse())) {
    invalid("w is a batch ", w,
            ", but a product with a Sparse24 takes none; multiply by each [N, K] in turn");
  }
}

void LinearLayer::read_groups(Caller& caller) {
  const Array& sizes = group_sizes_.emplace(caller.read(kGroupSizes));
  const Shape wanted{1, {args.batch}};
  expect_integers(sizes);
  expect_same_device(sizes, x);
  if (sizes.shape != wanted) {
    invalid(sizes.name, " is ", sizes.shape, ", but w has ", args.batch, " experts; pass it as ", wanted);
  }
  args.group_sizes = as_vector(sizes);
  if (x.shape.rank == 3) args.flags |= FP8MM_MASKED_GROUPS | (caller.has(kOut) ? 0 : FP8MM_ZERO_MASKED_ROWS);
}

bool LinearLayer::gains_by_joining() const {
  return operation_ == Operation::kLinear && is_float(x.type) && !(args.w.input_flags & FP8MM_WEIGHT_ONLY) &&
         args.k > 0 && Runs{&out, pointer_to(residual)}.count() == 1;
}

void LinearLayer::select_run(int64_t run) {
  set_rows(args, *runs_, run);
  if (x_scale_ || joined) args.x_scale = runs_->scale(joined ? joined->scale : *x_scale_, run);
}

fp8mm_gemm_args LinearLayer::as_gemm() const {
  fp8mm_gemm_args gemm{};
  gemm.struct_size = sizeof gemm, gemm.device = args.device, gemm.stream = args.stream;
  gemm.m = args.m, gemm.n = args.n, gemm.k = args.k, gemm.batch = args.batch;
  gemm.a = args.x, gemm.a_scale = args.x_scale, gemm.b = args.w.values, gemm.b_scale = args.w.scale;
  gemm.bias = args.w.bias, gemm.d = args.out;
  gemm.flags = args.flags, gemm.max_sms = args.max_sms, gemm.kernel = args.kernel;
  gemm.scratch = args.scratch, gemm.scratch_bytes = args.scratch_bytes;
  return gemm;
}

fp8mm_status LinearLayer::launch() const {
  if (!is_bare_product()) return fp8mm_linear(&args);
  const fp8mm_gemm_args gemm = as_gemm();
  return fp8mm_gemm(&gemm);
}

fp8mm_status LinearLayer::scratch_bytes(size_t* bytes) const {
  if (!is_bare_product()) return fp8mm_linear_scratch_bytes(&args, bytes);
  const fp8mm_gemm_args gemm = as_gemm();
  // The only fault of the output that a query finds is that it overlaps itself. A failed query is repeated as
  // fp8mm_linear, whose message calls the output `out`, as Python does.
  return fp8mm_gemm_scratch_bytes(&gemm, bytes) == FP8MM_OK ? FP8MM_OK
                                                            : fp8mm_linear_scratch_bytes(&args, bytes);
}

}  // namespace fp8mm::bindings

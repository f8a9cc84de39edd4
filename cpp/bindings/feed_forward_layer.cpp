#include "bindings/failure.hpp"
#include "bindings/layer.hpp"
#include "core/activations.hpp"

namespace fp8mm::bindings {

FeedForwardLayer::FeedForwardLayer(Caller& caller, Operation operation, const Options& options)
    : Layer(caller, options, false), up_(caller, kW, options.w), down_(caller, kDown, options.down) {
  const bool has_experts = operation == Operation::kMoe;
  expect_same_device(up_.values, x);
  expect_same_device(down_.values, x);
  expect_shapes(has_experts, options.activation);
  set_options(args, options);
  args.up = up_.complete(caller);
  args.down = down_.complete(caller);
  args.k = x.shape.cols();
  args.hidden = down_.shape.cols();
  args.n = down_.rows();
  if (has_experts) read_choices(caller, options.explained == operation);
  read_output(caller, options, args.n);
  if (runs_
          .emplace(Runs::Arrays{&x, &out, pointer_to(residual), pointer_to(ids_), pointer_to(weights_)},
                   Walk::kRows)
          .count() == 1)
    return;
  expect_output_apart(up_, {pointer_to(ids_), pointer_to(weights_)});
  expect_output_apart(down_, {});
}

void FeedForwardLayer::expect_shapes(bool has_experts, fp8mm_activation activation) const {
  for (const Weight* weight : {&up_, &down_}) {
    const Shape& shape = weight->shape;
    if (has_experts ? shape.rank == 3 && shape.sizes[0] > 0 : shape.rank == 2) continue;
    invalid(weight->values.name, " is ", shape,
            has_experts ? ", but must be one or more experts [G, N, K]; fp8mm.stack joins them"
                        : ", but must be a matrix [N, K]; for a stack of experts, call moe");
  }
  if (has_experts && up_.shape.sizes[0] != down_.shape.sizes[0]) {
    invalid("up is ", up_.shape, ", but down is ", down_.shape, "; pass as many experts in both");
  }
  if (up_.shape.cols() != x.shape.cols()) {
    invalid("up is ", up_.shape, ", but x is ", x.shape,
            "; up must have as many columns, so pass its transpose if it has as many rows");
  }
  if (const int64_t hidden = activated_rows(up_, "activation", activation); down_.shape.cols() != hidden) {
    invalid("down is ", down_.shape, ", but up is ", up_.shape, ", which gives ", hidden, " hidden values",
            is_gated(activation) ? " under a gate" : "", "; down must have that many columns");
  }
}

void FeedForwardLayer::read_choices(Caller& caller, bool weights_are_optional) {
  const Array& ids = ids_.emplace(caller.read(kExpertIds));
  expect_integers(ids);
  expect_same_device(ids, x);
  if (ids.shape.rank != x.shape.rank || ids.shape != x.shape.with_cols(ids.shape.cols())) {
    invalid(ids.name, " is ", ids.shape, ", but x is ", x.shape,
            "; pass [..., top], with the leading dimensions of x");
  }
  args.experts = up_.shape.sizes[0];
  args.top = ids.shape.cols();
  if (weights_are_optional && !caller.has(kExpertWeights)) {
    weights_ = row_major("expert_weights", ids.shape, FP8MM_FLOAT32, args.top);
    return;
  }
  const Array& weights = weights_.emplace(caller.read(kExpertWeights));
  expect_floats(weights);
  expect_same_device(weights, x);
  if (weights.shape != ids.shape) {
    invalid(weights.name, " is ", weights.shape, ", but expert_ids is ", ids.shape,
            "; pass one weight for each id");
  }
}

void FeedForwardLayer::select_run(int64_t run) {
  set_rows(args, *runs_, run);
  if (!ids_) return;
  args.expert_ids = runs_->matrix(*ids_, run);
  args.expert_weights = runs_->matrix(*weights_, run);
}

}  // namespace fp8mm::bindings

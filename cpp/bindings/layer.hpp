// Checks the arrays of gemm or a layer against each other, and fills the struct of fp8mm.h for each run of
// their rows (rows.hpp).
#pragma once

#include <optional>

#include "bindings/joined_input.hpp"
#include "bindings/rows.hpp"
#include "bindings/stored.hpp"

namespace fp8mm::bindings {

struct Weight {
  // `shape` is the dense one: [N, K], or a stack [G, N, K].
  Weight(Caller& caller, Slot first_slot, const Form& form);

  bool is_stack() const { return shape.rank == 3; }
  int64_t rows() const { return shape.sizes[shape.rank - 2]; }

  // Reads the parts other than the values, once the shape has been checked. gemm may give its scales as a
  // row, [1, N].
  fp8mm_weight complete(Caller& caller, bool scale_may_be_a_row = false);

  const Slot slot;
  const Form& form;
  Array values;
  const Shape shape;
  std::optional<Array> parts[kParts];  // Indexed by Part. The entry kValues is unused.
};

// What all layers have: x and the arrays with as many rows.
class Layer {
 public:
  Array x, out;
  std::optional<Array> residual, norm_weight;
  std::optional<JoinedInput> joined;  // If there is one, the layer reads it instead of x.

 protected:
  Layer(Caller& caller, const Options& options, bool x_is_fp8);

  // Reads the residual and `out`. If the call has no `out`, it sets only its shape and type.
  void read_output(Caller& caller, const Options& options, int64_t cols);
  // The core sees one run at a time, so it can't find the overlaps between runs.
  void expect_output_apart(const Weight& weight, std::initializer_list<const Array*> others) const;

  template <class Args>
  void set_options(Args& args, const Options& options) const {
    args.struct_size = sizeof args;
    args.device = x.device;
    args.norm = with_weight(options.norm, norm_weight);
    args.activation = options.activation;
    args.flags = options.flags;
    args.max_sms = options.max_sms;
    args.kernel = options.kernel.empty() ? nullptr : options.kernel.c_str();
  }

  template <class Args>
  void set_rows(Args& args, const Runs& runs, int64_t run) const {
    args.m = runs.rows();
    args.x = runs.matrix(joined ? joined->values : x, run);
    args.out = runs.matrix(out, run);
    if (residual) args.residual = runs.matrix(*residual, run);
  }
};

// gemm, linear, grouped_linear and selective_linear.
class LinearLayer : public Layer {
 public:
  LinearLayer(Caller& caller, Operation operation, const Options& options);

  // An empty batch has no runs, because a batch of 0 means a single product to the core.
  int64_t run_count() const { return w_.is_stack() && args.batch == 0 ? 0 : runs_->count(); }
  void select_run(int64_t run);

  fp8mm_status launch() const;
  fp8mm_status scratch_bytes(size_t* bytes) const;
  fp8mm_status explain(const char** text) const { return fp8mm_linear_explain(&args, text); }

  fp8mm_linear_args args{};  // run_layer() adds the stream and the scratch.

 private:
  void expect_shapes(const Shape& input, const Options& options) const;
  void read_groups(Caller& caller);
  bool gains_by_joining() const;
  // gemm goes through fp8mm_gemm where it can, so that the core's errors use its names.
  bool is_bare_product() const { return operation_ == Operation::kGemm && !is_fp8(out.type); }
  fp8mm_gemm_args as_gemm() const;

  const Operation operation_;
  Weight w_;
  std::optional<Scale> x_scale_;
  std::optional<Array> x_meta_, group_sizes_;
  std::optional<Runs> runs_;
};

// feed_forward and moe.
class FeedForwardLayer : public Layer {
 public:
  FeedForwardLayer(Caller& caller, Operation operation, const Options& options);

  int64_t run_count() const { return runs_->count(); }
  void select_run(int64_t run);

  fp8mm_status launch() const { return (ids_ ? fp8mm_moe : fp8mm_feed_forward)(&args); }
  fp8mm_status scratch_bytes(size_t* bytes) const {
    return (ids_ ? fp8mm_moe_scratch_bytes : fp8mm_feed_forward_scratch_bytes)(&args, bytes);
  }
  fp8mm_status explain(const char** text) const {
    return (ids_ ? fp8mm_moe_explain : fp8mm_feed_forward_explain)(&args, text);
  }

  fp8mm_feed_forward_args args{};

 private:
  void expect_shapes(bool has_experts, fp8mm_activation activation) const;
  void read_choices(Caller& caller, bool weights_are_optional);

  Weight up_, down_;
  std::optional<Array> ids_, weights_;
  std::optional<Runs> runs_;
};

// The width of a product with `weight` after `activation`. Errors call the activation `argument`.
int64_t activated_rows(const Weight& weight, const char* argument, fp8mm_activation activation);

inline const Array* pointer_to(const std::optional<Array>& array) { return array ? &*array : nullptr; }

}  // namespace fp8mm::bindings

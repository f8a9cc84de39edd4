#include "core/lowering.hpp"

#include <tuple>
#include <utility>

namespace fp8mm {
namespace {

// Turns a batch into one tall matrix, if a single row stride reaches every row of each array. Returns whether
// it did.
template <class Job>
bool fold(Job& job, std::initializer_list<Matrix*> arrays, int64_t batch) {
  const auto is_spanned = [&](const Matrix* array) {
    int64_t span;
    return job.rows == 1 ||
           (!__builtin_mul_overflow(job.rows, array->row_stride, &span) && array->batch_stride == span);
  };
  if (job.rows * batch > INT32_MAX || !std::ranges::all_of(arrays, is_spanned)) return false;
  for (Matrix* array : arrays) {
    if (job.rows == 1) array->row_stride = array->batch_stride;
    array->batch_stride = 0;
  }
  job.rows *= batch;
  return true;
}

RowMap rows_in_use(const Gemm& gemm) {
  const Routing& routing = gemm.routing;
  Matrix counts = routing.sizes;
  if (routing.masked) {
    counts.batch_stride = counts.col_stride;
  } else if (routing.rest_is_unused) {
    counts.data =
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(counts.data) + gemm.batch * sizeof(int32_t));
  } else {
    return {};
  }
  return {.counts = counts, .capacity = gemm.m};
}

// The rows of `a` that a pass prepares. If the kernel gathers, these are all the rows that it may gather
// from. Otherwise the pass gathers, and writes the product's rows in order.
struct InputRows {
  InputRows(Gemm& gemm, bool kernel_gathers) : count(kernel_gathers ? gemm.routing.a_height : gemm.m) {
    if (kernel_gathers) return;
    map = rows_in_use(gemm);
    map.sources = std::exchange(gemm.routing.a_rows, {});
  }

  int64_t count;
  RowMap map;
};

PassStage quantize_input(Gemm& gemm, const InputRows& rows, Scratch& scratch) {
  const Prologue prologue = std::exchange(gemm.prologue, {});
  // power_of_two stays set, to tell the kernel that the float32 scales are exact powers of two.
  gemm.prologue.power_of_two = prologue.power_of_two;
  const bool fixed = gemm.a_scale.values.type;
  const int64_t batch = gemm.a_batch();
  const Matrix x = gemm.a;
  if (prologue.sparsify) {
    std::tie(gemm.a, gemm.a_meta) = scratch.sparse(prologue.format, rows.count, gemm.k);
  } else {
    gemm.a = scratch.matrix(prologue.format, rows.count, gemm.k, batch);
  }
  if (!fixed) gemm.a_scale = scratch.scale(rows.count, gemm.k, gemm.a_scale.block_cols, batch);
  const Quantize job{.rows = rows.count,
                     .cols = gemm.k,
                     .x = x,
                     .q = gemm.a,
                     .scale = gemm.a_scale,
                     .fixed_scale = fixed,
                     .power_of_two = prologue.power_of_two,
                     .activation = prologue.activation,
                     .amax_limit = prologue.amax_limit,
                     .meta = gemm.a_meta,
                     .norm = prologue.norm,
                     .row_map = rows.map};
  return over_batch(job, batch, prologue.sparsify ? "sparsify the input" : "quantise the input");
}

PassStage transform_input(Gemm& gemm, const InputRows& rows, Scratch& scratch, const char* purpose) {
  const Prologue prologue = std::exchange(gemm.prologue, {});
  const Matrix x =
      std::exchange(gemm.a, scratch.matrix(working_type(gemm.a.type), rows.count, gemm.k, gemm.a_batch()));
  const Transform job{.rows = rows.count,
                      .cols = gemm.k,
                      .x = x,
                      .y = gemm.a,
                      .norm = prologue.norm,
                      .activation = prologue.activation,
                      .row_map = rows.map};
  return over_batch(job, gemm.a_batch(), purpose);
}

void prepare_floats(Lowered& lowered, const Kernel& kernel, Features fused, Scratch& scratch) {
  Gemm& gemm = lowered.gemm;
  const bool gathered = gemm.routing.a_rows.type, kernel_gathers = gathered && fused & kGatheredRows;
  const int64_t height = gathered ? gemm.routing.a_height : gemm.m;
  const int64_t width = is_gated(gemm.prologue.activation) ? 2 * gemm.k : gemm.k;
  const char* purpose = gemm.prologue.present() && !(fused & kPrologue)
                            ? "apply the norm or activation to the input"
                        : gathered && !kernel_gathers ? "gather the input's rows"
                        : gemm.a.data == gemm.d.data  ? "copy the input, because the output overwrites it"
                        : !kernel.can_read(gemm.a, height, width)
                            ? "copy the input, because its rows are not contiguous and 16-byte aligned"
                            : nullptr;
  if (!purpose) return;
  const InputRows rows(gemm, kernel_gathers);
  lowered.before.push_back(gemm.prologue.format ? quantize_input(gemm, rows, scratch)
                                                : transform_input(gemm, rows, scratch, purpose));
}

void repack(Lowered& lowered, Matrix& operand, int64_t rows, int64_t cols, const char* purpose,
            Scratch& scratch) {
  const int64_t batch = operand.batch_stride ? lowered.gemm.batch : 1, stride = packed_stride(cols);
  const Matrix target{scratch.take(stride, rows * batch), operand.type, stride, 1,
                      batch > 1 ? rows * stride : 0};
  lowered.before.push_back(
      {Repack{batch, rows, cols, std::exchange(operand, target), target, lowered.gemm.max_sms}, purpose});
}

// Moves the activation, the residual, the mask and the rounding to a pass after the kernel. The kernel leaves
// float32 sums with their bias in scratch, so that the result is still rounded only once.
void finish_apart(Lowered& lowered, Features fused, Scratch& scratch) {
  Gemm& gemm = lowered.gemm;
  const Transform job{.rows = gemm.m,
                      .cols = gemm.d_cols(),
                      .x = scratch.matrix(FP8MM_FLOAT32, gemm.m, gemm.n, gemm.a_batch()),
                      .y = gemm.d,
                      .activation = gemm.epilogue.activation,
                      .residual = gemm.epilogue.residual,
                      .row_map = rows_in_use(gemm),
                      .factor = gemm.epilogue.d_factor};
  lowered.after.push_back(over_batch(
      job, gemm.a_batch(),
      "finish the result, because the kernel doesn't fuse its activation, residual, mask or type"));
  gemm.d = job.x;
  gemm.epilogue = {.bias = gemm.epilogue.bias};
  if (gemm.routing.masked && !(fused & kMaskedGroups)) gemm.routing = {};
}

// With k = 0 the sum is zero whatever the scales hold, and there is no input to prepare.
void drop_input(Gemm& gemm) {
  if (gemm.prologue.format) gemm.a.type = gemm.prologue.format;
  gemm.prologue = {};
  gemm.a_scale = gemm.b_scale = {};
  gemm.routing.a_rows = {};
}

// The bytes that a pass reads and writes.
double bytes_moved(const Quantize& job) {
  return 1.0 * job.rows * job.cols * ((1 + is_gated(job.activation)) * bytes_of(job.x.type) + 1);
}
double bytes_moved(const Transform& job) {
  const int residual = job.residual.type ? bytes_of(job.residual.type) : 0;
  return 1.0 * job.rows * job.cols *
         ((1 + is_gated(job.activation)) * bytes_of(job.x.type) + residual + bytes_of(job.y.type));
}
double bytes_moved(const Repack& job) { return 2.0 * job.batch * job.rows * packed_stride(job.cols); }
double bytes_moved(const Combine& job) {
  return 1.0 * job.tokens * (job.top + 1) * job.cols * bytes_of(job.y.type);
}
double bytes_moved(const auto&) { return 0; }

}  // namespace

double PassStage::microseconds(const Device& device) const {
  constexpr double kLaunchUs = 1.7, kShareOfBandwidth = 0.8, kCpuBytesPerUs = 10e3;
  // On a GPU, the instructions of an activation or of 2:4 take longer than the bytes.
  constexpr double kArithmeticUs = 1.2, kArithmeticSlowdown = 1.3;
  const double bytes = std::visit([](const auto& job) { return bytes_moved(job); }, pass);
  if (!device.bytes_per_us) return repeats * bytes / kCpuBytesPerUs;
  const double moving_us = bytes / (kShareOfBandwidth * device.bytes_per_us);
  const auto* quantize = std::get_if<Quantize>(&pass);
  const bool computes = quantize && (quantize->activation || quantize->meta.type);
  return repeats * (kLaunchUs + (computes ? kArithmeticUs + kArithmeticSlowdown * moving_us : moving_us));
}

PassStage over_batch(Pass pass, int64_t batch, const char* purpose) {
  if (batch == 1) return {pass, purpose};
  auto* quantize = std::get_if<Quantize>(&pass);
  auto* transform = std::get_if<Transform>(&pass);
  const bool folded = quantize
                          ? fold(*quantize, {&quantize->x, &quantize->q, &quantize->scale.values}, batch)
                          : fold(*transform, {&transform->x, &transform->y, &transform->residual}, batch);
  return {pass, purpose, folded ? 1 : batch};
}

Lowered lower(const Gemm& given, const Kernel& kernel, Features fused, Scratch& scratch) {
  Lowered lowered{{}, given, {}};
  Gemm& gemm = lowered.gemm;
  if (gemm.k == 0) {
    drop_input(gemm);
  } else {
    if (const int64_t cols = gemm.stored_cols(gemm.b_meta); !kernel.can_read_weights(gemm.b, gemm.n, cols)) {
      repack(lowered, gemm.b, gemm.n, cols,
             "copy the weights, because their rows are not contiguous and 16-byte aligned", scratch);
      gemm.constant_weights = false;
    }
    if (is_float(gemm.a.type)) {
      prepare_floats(lowered, kernel, fused, scratch);
    } else if (const int64_t cols = gemm.stored_cols(gemm.a_meta); !kernel.can_read(gemm.a, gemm.m, cols)) {
      repack(lowered, gemm.a, gemm.m, cols,
             "copy the input, because its rows are not contiguous and 16-byte aligned", scratch);
    }
  }
  if (!gemm.quantizes_d() && features_of(gemm) & (kFinishing | kMaskedGroups) & ~fused)
    finish_apart(lowered, fused, scratch);
  gemm.follows_pass = !lowered.before.empty();
  return lowered;
}

}  // namespace fp8mm

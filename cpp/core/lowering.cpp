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

// Whether the kernel takes `a` without a copy. A single row has no stride, so it can be readable where
// several adjacent rows of its length are not. With batch_invariant it is then copied as they are, because
// without scratch the two cases would otherwise get different kernels.
bool reads_in_place(const Kernel& kernel, const Gemm& gemm, int64_t rows, int64_t cols) {
  Matrix several = gemm.a;
  several.row_stride = gemm.a_meta.type ? round_up(gemm.k, kMetaCols) / 2 : cols;
  return kernel.can_read(gemm.a, rows, cols) && (!gemm.batch_invariant || kernel.can_read(several, 2, cols));
}

void prepare_floats(Lowered& lowered, const Kernel& kernel, Features fused, Scratch& scratch) {
  Gemm& gemm = lowered.product.gemm;
  const bool gathered = gemm.routing.a_rows.type, kernel_gathers = gathered && fused & kGatheredRows;
  const int64_t height = gathered ? gemm.routing.a_height : gemm.m;
  const int64_t width = is_gated(gemm.prologue.activation) ? 2 * gemm.k : gemm.k;
  const char* purpose = gemm.prologue.present() && !(fused & kPrologue)
                            ? "apply the norm or activation to the input"
                        : gathered && !kernel_gathers ? "gather the input's rows"
                        : gemm.a.data == gemm.d.data  ? "copy the input, because the output overwrites it"
                        : !reads_in_place(kernel, gemm, height, width)
                            ? "copy the input, because its rows are not contiguous and 16-byte aligned"
                            : nullptr;
  if (!purpose) return;
  const InputRows rows(gemm, kernel_gathers);
  lowered.before.push_back(gemm.prologue.format ? quantize_input(gemm, rows, scratch)
                                                : transform_input(gemm, rows, scratch, purpose));
}

// Whether the kernel should get `a` as bfloat16, which holds each product of a code and a power of two. With
// scales this fine, that beats applying them to every tile's sums, once there are enough rows. As it depends
// on m, batch_invariant rules it out. So do masked groups, as the pass would widen their unused rows too.
bool widens_input(const Gemm& gemm, const Kernel& kernel) {
  constexpr int32_t kUsualBlock = 128;
  const Scale& scale = gemm.a_scale;
  const bool has_powers = scale.values.type ? scale.values.type == FP8MM_E8M0 : gemm.prologue.power_of_two;
  return kernel.description().takes_widened_input && (is_fp8(gemm.a.type) || gemm.prologue.format) &&
         has_powers && scale.block_rows == 1 && scale.block_cols < kUsualBlock &&
         gemm.m / (gemm.grouped() ? gemm.batch : 1) > kernel.description().tile_m && gemm.k > 0 &&
         !gemm.batch_invariant && !gemm.routing.masked;
}

PassStage widen_input(Gemm& gemm, Scratch& scratch) {
  const Matrix codes = std::exchange(gemm.a, scratch.matrix(FP8MM_BFLOAT16, gemm.m, gemm.k, gemm.a_batch()));
  gemm.prologue = {};
  const Dequantize job{gemm.m, gemm.k, codes, gemm.a, std::exchange(gemm.a_scale, {})};
  return over_batch(job, gemm.a_batch(), "widen the input to bfloat16, with its scales");
}

// Points `operand` at a copy in scratch, and returns the pass that makes it.
PassStage repack(const Gemm& gemm, Matrix& operand, int64_t rows, int64_t cols, const char* purpose,
                 Scratch& scratch) {
  const int64_t batch = operand.batch_stride ? gemm.batch : 1, stride = packed_stride(cols);
  const Matrix target{scratch.take(stride, rows * batch), operand.type, stride, 1,
                      batch > 1 ? rows * stride : 0};
  return {Repack{batch, rows, cols, std::exchange(operand, target), target, gemm.max_sms}, purpose};
}

// Points a vector with an element for each row of gated weights at a copy of a slice's part, which has the
// ups right after the gates. Each element is copied as a row of bytes, so any type and stride will do.
void join_halves(Product& product, Matrix& vector, int64_t& stride, int64_t half, const char* purpose,
                 Scratch& scratch) {
  if (!vector.type || stride == 0) return;
  const int64_t bytes = bytes_of(vector.type), rows = product.gemm.d_cols(), apart = packed_stride(bytes);
  const Matrix source{vector.data, FP8MM_UINT8, stride * bytes, 1, half * stride * bytes};
  vector.data = scratch.take(apart, 2 * rows);
  stride = apart / bytes;
  const Matrix target{vector.data, FP8MM_UINT8, apart, 1, rows * apart};
  product.copies.push_back({Repack{2, rows, bytes, source, target, product.gemm.max_sms}, purpose});
}

// One launch for each of `repeats` slices of `rows` rows. Under a gate, half of those are gates and half ups.
Product slices(const Gemm& whole, int64_t rows, int64_t first_col, int64_t repeats, Scratch& scratch) {
  Product product{whole, {}, first_col, repeats};
  Gemm& gemm = product.gemm;
  gemm.n = rows;
  gemm.constant_weights = false;
  PassStage weights = repack(
      gemm, gemm.b, rows, gemm.k,
      "copy a slice of the weights, because their rows are not contiguous and 16-byte aligned", scratch);
  if (is_gated(gemm.epilogue.activation)) {
    const int64_t half = whole.d_cols();
    Repack& copy = std::get<Repack>(weights.pass);
    copy.batch = 2, copy.rows = rows / 2;
    copy.source.batch_stride = half * copy.source.row_stride;
    copy.target.batch_stride = copy.rows * copy.target.row_stride;
    Matrix &scales = gemm.b_scale.values, &bias = gemm.epilogue.bias;
    join_halves(product, scales, scales.row_stride, half, "copy a slice of the scales", scratch);
    join_halves(product, bias, bias.col_stride, half, "copy a slice of the bias", scratch);
  }
  product.copies.push_back(weights);
  return product;
}

void cut_into_slices(Lowered& lowered, int64_t rows, Scratch& scratch) {
  const Gemm whole = lowered.product.gemm;
  const int64_t repeats = whole.n / rows;
  Scratch same = scratch;  // The last slice is the shortest, so it fits into the room of the others.
  lowered.product = slices(whole, rows, 0, repeats, scratch);
  if (whole.n % rows != 0)
    lowered.last_slice = slices(whole, whole.n % rows, repeats * lowered.product.gemm.d_cols(), 1, same);
}

// Moves the activation, the residual, the mask and the rounding to a pass after the kernel. The kernel leaves
// float32 sums with their bias in scratch, so that the result is still rounded only once.
void finish_apart(Lowered& lowered, Features fused, Scratch& scratch) {
  Gemm& gemm = lowered.product.gemm;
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

void skip(Matrix& array, int64_t elements) {
  if (array.type) array.data = static_cast<char*>(array.data) + elements * bytes_of(array.type);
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
double bytes_moved(const Dequantize& job) { return 1.0 * job.rows * job.cols * (1 + bytes_of(job.x.type)); }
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
  bool folded;
  if (auto* quantize = std::get_if<Quantize>(&pass)) {
    folded = fold(*quantize, {&quantize->x, &quantize->q, &quantize->scale.values}, batch);
  } else if (auto* dequantize = std::get_if<Dequantize>(&pass)) {
    folded = fold(*dequantize, {&dequantize->x, &dequantize->q, &dequantize->scale.values}, batch);
  } else {
    Transform& transform = std::get<Transform>(pass);
    folded = fold(transform, {&transform.x, &transform.y, &transform.residual}, batch);
  }
  return {pass, purpose, folded ? 1 : batch};
}

// A 2:4 product can't take its weights through registers, so it reads column-major ones only from a copy.
// A slice of that copy stays in the cache until it has been used.
std::vector<int64_t> slice_heights(const Gemm& gemm, const Kernel& kernel, const Device& device) {
  // A step is a whole number of any kernel's tiles, and keeps every array's alignment.
  constexpr int64_t kStep = 256, kChoices = 8;
  if (!(features_of(gemm) & kernel.description().needs & kSparseA) || gemm.k == 0 || gemm.quantizes_d() ||
      kernel.can_read_weights(gemm.b, gemm.n, gemm.k))
    return {0};
  // Under a gate, each row's scale and bias are copied too.
  const int64_t row_bytes = packed_stride(gemm.k) + is_gated(gemm.epilogue.activation) * 2 * packed_stride(1);
  const int64_t most_steps =
      std::clamp<int64_t>(device.cache_bytes / 2 / (kStep * row_bytes), 1, divide_up(gemm.n, kStep));
  std::vector<int64_t> heights;
  for (int64_t steps = most_steps; steps > 0; steps -= divide_up(most_steps, kChoices)) {
    heights.push_back(steps * kStep < gemm.n ? steps * kStep : 0);
    // The order of adding may depend on the height, which therefore must not depend on m.
    if (gemm.batch_invariant) break;
  }
  return heights;
}

void skip_columns(Repack& copy, int64_t cols) { skip(copy.source, cols * copy.source.row_stride); }

void skip_columns(Gemm& gemm, int64_t cols) {
  for (Matrix* array : {&gemm.d, &gemm.epilogue.residual}) skip(*array, cols * array->col_stride);
  if (is_gated(gemm.epilogue.activation)) return;  // Each slice has its own copy of the scales and bias.
  skip(gemm.b_scale.values, cols * gemm.b_scale.values.row_stride);
  skip(gemm.epilogue.bias, cols * gemm.epilogue.bias.col_stride);
}

Lowered lower(const Gemm& given, const Kernel& kernel, Features fused, int64_t slice_rows, Scratch& scratch) {
  Lowered lowered{{}, {given}, {}, {}};
  Gemm& gemm = lowered.product.gemm;
  if (gemm.k == 0) {
    drop_input(gemm);
  } else {
    if (const int64_t cols = gemm.stored_cols(gemm.b_meta);
        !slice_rows && !kernel.can_read_weights(gemm.b, gemm.n, cols)) {
      lowered.before.push_back(
          repack(gemm, gemm.b, gemm.n, cols,
                 "copy the weights, because their rows are not contiguous and 16-byte aligned", scratch));
      gemm.constant_weights = false;
    }
    const bool widens = widens_input(gemm, kernel);
    if (is_float(gemm.a.type)) {
      prepare_floats(lowered, kernel, fused, scratch);
    } else if (const int64_t cols = gemm.stored_cols(gemm.a_meta);
               !widens && !reads_in_place(kernel, gemm, gemm.m, cols)) {
      lowered.before.push_back(
          repack(gemm, gemm.a, gemm.m, cols,
                 "copy the input, because its rows are not contiguous and 16-byte aligned", scratch));
    }
    if (widens) lowered.before.push_back(widen_input(gemm, scratch));
  }
  if (!gemm.quantizes_d() && features_of(gemm) & (kFinishing | kMaskedGroups) & ~fused)
    finish_apart(lowered, fused, scratch);
  gemm.follows_pass = slice_rows || !lowered.before.empty();
  if (slice_rows) cut_into_slices(lowered, slice_rows, scratch);
  return lowered;
}

}  // namespace fp8mm

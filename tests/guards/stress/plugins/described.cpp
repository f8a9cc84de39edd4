#include "described.hpp"

#include <algorithm>

#include "core/activations.hpp"
#include "core/matrix.hpp"

namespace {

using fp8mm::divide_up;

constexpr int64_t kLargest = INT32_MAX;

struct Extent {
  int64_t rows, cols, batch = 1;
};

struct Blocks {
  int32_t rows, cols;
};

constexpr Blocks kRows{1, FP8MM_WHOLE}, kTensor{FP8MM_WHOLE, FP8MM_WHOLE};

int64_t widened(int64_t size, fp8mm_activation activation) {
  return fp8mm::is_gated(activation) ? 2 * size : size;
}

class Drawing {
 public:
  Drawing(uint64_t seed, fp8mm_device device, bool moved)
      : random_(seed), device_(device), next_(uintptr_t{moved ? 2u : 1u} << 56) {}

  Described call() {
    return (this->*random_.pick({&Drawing::gemm, &Drawing::gemm, &Drawing::gemm, &Drawing::linear,
                                 &Drawing::linear, &Drawing::feed_forward, &Drawing::quantize,
                                 &Drawing::sparsify, &Drawing::dequantize}))();
  }

 private:
  // At most one dimension of a call is huge, and the others are then small enough for the address space.
  int64_t dimension(int64_t limit = kLargest) {
    if (huge_ >= 0 && huge_-- == 0) return limit - random_.pick({0, 1, 127, 255});
    if (has_huge_ || (!tidy_ && random_.one_in(2))) return tidy_ ? 128 : random_.between(1, 300);
    return random_.pick({16, 128, 128}) * random_.between(1, random_.pick({4, 128}));
  }

  int64_t tokens(int64_t limit = kLargest) {
    const int64_t many = dimension(limit);
    return has_huge_ ? many
                     : random_.pick<int64_t>({1, random_.between(2, 64), random_.between(65, 999), many});
  }

  fp8mm_type fp8_type() {
    if (device_.backend == FP8MM_HIP && fnuz_) return random_.one_in(6) ? FP8MM_E5M2FNUZ : FP8MM_E4M3FNUZ;
    return random_.one_in(6) ? FP8MM_E5M2 : FP8MM_E4M3;
  }

  fp8mm_type float_type() {
    return random_.pick({FP8MM_BFLOAT16, FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32});
  }
  fp8mm_activation activation() { return random_.between(FP8MM_NO_ACTIVATION, FP8MM_GEGLU); }
  Blocks blocks() {
    return random_.pick({kRows, kRows, kRows, kTensor, {128, 128}, {128, 128}, {1, 128}, {64, 64}, {1, 32}});
  }

  fp8mm_matrix matrix(fp8mm_type type, Extent extent, bool column_major = false) {
    const auto flaw = [&] { return !tidy_ && random_.one_in(4); };
    column_major |= flaw();
    const int64_t pitch = (column_major ? extent.rows : extent.cols) + 3 * flaw();
    const int64_t elements = pitch * (column_major ? extent.cols : extent.rows);
    const uintptr_t first = next_ + flaw() * fp8mm::bytes_of(type);
    next_ += fp8mm::round_up(elements * extent.batch * fp8mm::bytes_of(type), 256) + 256;
    return {reinterpret_cast<void*>(first), type,    0, column_major ? 1 : pitch,
            column_major ? pitch : 1,       elements};
  }

  fp8mm_scale scale(Extent extent, Blocks size, bool is_output = false) {
    const fp8mm_type type = is_output           ? FP8MM_FLOAT32
                            : size.cols == 32   ? FP8MM_E8M0
                            : random_.one_in(8) ? float_type()
                                                : FP8MM_FLOAT32;
    return {
        matrix(type, {divide_up(extent.rows, size.rows), divide_up(extent.cols, size.cols), extent.batch}),
        size.rows, size.cols};
  }

  void sparse(Extent extent, fp8mm_matrix& values, fp8mm_matrix& meta) {
    const int64_t sheets = divide_up(extent.cols, FP8MM_SPARSE_PADDING);
    values = matrix(FP8MM_E4M3, {extent.rows, 64 * sheets});
    meta = matrix(FP8MM_UINT8, {128 * divide_up(extent.rows, FP8MM_SPARSE_PADDING), 16, sheets});
  }

  fp8mm_norm norm(int64_t cols) {
    if (random_.one_in(2)) return {};
    return {FP8MM_RMS_NORM, 1e-6f, matrix(float_type(), {1, cols})};
  }

  fp8mm_weight weight(Extent extent, Blocks size, bool column_major = false) {
    fp8mm_weight w{.values = matrix(fp8_type(), extent, column_major), .scale = scale(extent, size)};
    if (random_.one_in(3)) w.bias = matrix(float_type(), {1, extent.rows, extent.batch});
    w.input_flags = random_.pick<uint32_t>({0, 0, FP8MM_POWER_OF_TWO, FP8MM_WEIGHT_ONLY});
    return w;
  }

  template <class Args>
  Args started(Args args) {
    args.struct_size = sizeof args, args.device = device_;
    if constexpr (requires { args.max_sms; }) {
      args.flags =
          random_.pick<uint32_t>({0, FP8MM_FAST_ACCUM, static_cast<uint32_t>(random_.between(0, 7))});
      if (random_.one_in(5)) args.max_sms = random_.pick({1, 2, 7, 100, INT32_MAX});
    }
    return args;
  }

  // Makes a product one of a batch or of groups, or leaves it single. Returns the matrices of its a and d.
  template <class Args>
  int64_t draw_batch(Args& args) {
    if (!random_.one_in(3)) return 1;
    args.batch = random_.pick({1, 2, 8, 128, 1000});
    if (random_.one_in(3)) return args.batch;
    args.group_sizes = matrix(random_.pick({FP8MM_INT32, FP8MM_INT64}), {1, args.batch});
    if (!random_.one_in(3)) return 1;
    args.flags |= FP8MM_MASKED_GROUPS | random_.pick<uint32_t>({0, FP8MM_ZERO_MASKED_ROWS});
    return args.batch;
  }

  Described gemm() {
    enum Kind { kSparseA, kSparseB, kSelective, kDense };
    const int kind = std::min<int>(random_.between(0, 9), kDense);
    auto args = started<fp8mm_gemm_args>({.m = tokens(), .n = dimension(), .k = dimension()});
    const int64_t inputs = kind == kDense ? draw_batch(args) : 1, weights = std::max<int64_t>(args.batch, 1);
    const Extent a{args.m, args.k, inputs}, b{args.n, args.k, weights};
    const Blocks size = kind == kDense ? blocks() : kRows;
    args.a = matrix(fp8_type(), a);
    args.b = matrix(fp8_type(), b, kind == kSelective || random_.one_in(8));
    if (kind == kSparseA) sparse(a, args.a, args.a_meta);
    if (kind == kSparseB) sparse(b, args.b, args.b_meta);
    if (kind == kSelective) args.flags |= FP8MM_SELECTIVE;
    args.a_scale = scale(a, {1, size.cols}), args.b_scale = scale(b, size);
    if (random_.one_in(3)) args.bias = matrix(float_type(), {1, args.n, weights});
    args.d = matrix(float_type(), {args.m, args.n, inputs});
    return args;
  }

  Described linear() {
    auto args = started<fp8mm_linear_args>({.m = tokens(), .k = dimension(kLargest / 2)});
    const int64_t width = dimension(kLargest / 2), inputs = draw_batch(args);
    if (random_.one_in(2)) args.output_activation = activation();
    if (random_.one_in(4)) args.activation = activation();
    if (!args.activation) args.norm = norm(args.k);
    args.n = widened(width, args.output_activation);
    args.x = matrix(float_type(), {args.m, widened(args.k, args.activation), inputs});
    args.w = weight({args.n, args.k, std::max<int64_t>(args.batch, 1)}, blocks(), random_.one_in(8));
    args.out = matrix(float_type(), {args.m, width, inputs});
    if (!args.group_sizes.type && random_.one_in(2)) args.residual = args.out;
    if (!args.group_sizes.type && random_.one_in(5)) {
      args.out = matrix(fp8_type(), {args.m, width, inputs});
      if (random_.one_in(2)) args.out_factor = matrix(FP8MM_FLOAT32, {1, 1});
    }
    return args;
  }

  Described feed_forward() {
    const int64_t top = random_.pick({0, 0, 1, 2, 8}), experts = top ? random_.pick({1, 8, 128}) : 0;
    auto args = started<fp8mm_feed_forward_args>({.m = tokens(kLargest / std::max<int64_t>(top, 1)),
                                                  .n = dimension(),
                                                  .k = dimension(),
                                                  .hidden = dimension(kLargest / 2),
                                                  .activation = activation(),
                                                  .experts = experts,
                                                  .top = top});
    const Blocks size = blocks();
    const int64_t matrices = std::max<int64_t>(experts, 1);
    args.x = matrix(float_type(), {args.m, args.k});
    args.norm = norm(args.k);
    args.up = weight({widened(args.hidden, args.activation), args.k, matrices}, size);
    args.down = weight({args.n, args.hidden, matrices}, size, random_.one_in(4));
    args.out = matrix(float_type(), {args.m, args.n});
    if (random_.one_in(2)) args.residual = matrix(float_type(), {args.m, args.n});
    if (!top && random_.one_in(3)) args.flags |= FP8MM_SPARSE_HIDDEN;
    if (top) args.expert_ids = matrix(FP8MM_INT32, {args.m, top});
    if (top) args.expert_weights = matrix(float_type(), {args.m, top});
    return args;
  }

  template <class Args>
  Args with_input() {
    auto args = started<Args>({.rows = tokens(), .cols = dimension(kLargest / 2)});
    if (random_.one_in(2)) args.activation = activation();
    if (!args.activation) args.norm = norm(args.cols);
    args.x = matrix(float_type(), {args.rows, widened(args.cols, args.activation)});
    return args;
  }

  Described quantize() {
    auto args = with_input<fp8mm_quantize_args>();
    const bool transposes = !args.norm.kind && !args.activation && random_.one_in(2);
    const Blocks size = transposes ? random_.pick({kRows, {1, 128}, {128, 128}}) : blocks();
    args.q = matrix(fp8_type(), {args.rows, args.cols});
    args.scale = scale({args.rows, args.cols}, size, true);
    args.flags = transposes ? 0 : random_.between(0, FP8MM_POWER_OF_TWO);
    if (transposes) args.transposed = matrix(args.q.type, {args.cols, args.rows});
    if (transposes) args.transposed_scale = scale({args.cols, args.rows}, size, true);
    return args;
  }

  Described sparsify() {
    auto args = with_input<fp8mm_sparsify_args>();
    sparse({args.rows, args.cols}, args.values, args.meta);
    args.scale = scale({args.rows, args.cols}, kRows, true);
    return args;
  }

  Described dequantize() {
    auto args = started<fp8mm_dequantize_args>({.rows = tokens(), .cols = dimension()});
    const Extent extent{args.rows, args.cols};
    args.q = matrix(fp8_type(), extent);
    if (random_.one_in(4)) sparse(extent, args.q, args.meta);
    args.scale = scale(extent, args.meta.type ? kRows : blocks());
    args.x = matrix(float_type(), extent);
    return args;
  }

  Random random_;
  const fp8mm_device device_;
  uintptr_t next_;
  // A tidy call has aligned, contiguous arrays, as the fastest kernels need.
  const bool tidy_ = !random_.one_in(4), fnuz_ = random_.one_in(2), has_huge_ = random_.one_in(10);
  // How many dimensions are drawn before the huge one.
  int huge_ = has_huge_ ? random_.between(0, 3) : -1;
};

}  // namespace

Described describe_call(uint64_t seed, fp8mm_device device, bool moved) {
  return Drawing(seed, device, moved).call();
}

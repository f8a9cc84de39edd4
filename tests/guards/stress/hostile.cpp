// Calls every function with seeded arguments, some of them hostile, for the sanitizers to watch. A call with
// a sure fault must be refused with a message and nothing written, and one without a hostile field must pass.
// Usage: hostile FIRST_SEED COUNT
#include <cmath>
#include <cstring>

#include "hostile_layers.hpp"
#include "judge.hpp"

namespace {

void gemm(Draw& draw) {
  enum Kind { kDense, kBatch, kGroups, kSparseA, kSparseB, kSelective };
  const int kind = draw.random.between(kDense, kSelective);
  const bool selective = kind == kSelective, by_row = kind >= kSparseA;
  fp8mm_gemm_args args{
      .device = draw.device(), .m = draw.dimension(40), .n = draw.dimension(70), .k = draw.dimension(300)};
  if (kind == kBatch || kind == kGroups) args.batch = draw.dimension(4);
  const int64_t batch = args.batch ? args.batch : 1, batch_of_a = kind == kGroups ? 1 : batch;
  const Extent a{args.m, args.k, batch_of_a}, b{args.n, args.k, batch};
  if (kind == kSparseA) draw.sparse(a, args.a, args.a_meta);
  if (kind == kSparseB) draw.sparse(b, args.b, args.b_meta);
  if (kind != kSparseA)
    args.a = draw.matrix(selective && draw.random.one_in(2) ? draw.float_type() : draw.fp8_type(), a);
  if (kind != kSparseB) args.b = draw.matrix(draw.fp8_type(), b, selective);
  args.a_scale = draw.scale(draw.scale_type(), a, by_row);
  args.b_scale = draw.scale(draw.scale_type(), b, by_row);
  if (args.n != 0 && draw.random.one_in(2)) args.bias = draw.matrix(draw.float_type(), {1, args.n, batch});
  args.d = draw.matrix(draw.float_type(), {args.m, args.n, batch_of_a});
  if (kind == kGroups) args.group_sizes = draw.matrix(draw.integer_type(), {1, batch});
  if (kind == kGroups && args.batch == 0) draw.must_fail = true;
  args.flags = draw.flags(draw.random.between(0, 7) | (selective ? FP8MM_SELECTIVE : 0));
  args.max_sms = draw.wrong() ? draw.random.pick({-1, INT32_MIN}) : draw.random.pick({0, 1, INT32_MAX});
  args.kernel = draw_kernel(draw);

  const bool full = args.m > 0 && args.n > 0 && args.k > 0;
  bool launch_must_fail = spoil(draw, {&args.a, &args.b, &args.b_scale.values, &args.d}, full);
  if (draw.random.one_in(4)) args.scratch = draw.block(args.scratch_bytes = draw.random.between(1, 300));
  if (draw.hostile()) {
    args.scratch = draw.random.pick<void*>({nullptr, args.d.data});
    args.scratch_bytes = draw.random.pick<size_t>({1, SIZE_MAX / 2, SIZE_MAX});
    launch_must_fail |= full;
  }

  constexpr size_t kOldest = offsetof(fp8mm_gemm_args, batch);
  const size_t in_use = kind == kDense || selective ? kOldest
                        : by_row                    ? sizeof args
                                                    : offsetof(fp8mm_gemm_args, a_meta);
  judge_product(draw, kGemm, sized(draw, args, kOldest, in_use), launch_must_fail,
                (1.0 + args.k) * args.m * args.n * batch <= kMostWork);
}

template <class Args>
Args start_rows(Draw& draw) {
  return {.device = draw.device(), .rows = draw.dimension(20), .cols = draw.dimension(1200)};
}

template <class Args>
void finish_rows(Draw& draw, fp8mm_status (*function)(const Args*), Args& args,
                 std::initializer_list<fp8mm_matrix*> arrays, size_t oldest, size_t in_use) {
  const bool spoiled = spoil(draw, arrays, args.rows > 0 && args.cols > 0);
  const Args* given = sized(draw, args, oldest, in_use);
  const bool affordable = !draw.too_large && (1.0 + args.rows) * (1.0 + args.cols) <= kMostWork;
  const bool empty = !draw.too_large && (args.rows == 0 || args.cols == 0);
  if (affordable || empty || draw.must_fail || spoiled)
    judge(draw, function(given), draw.must_fail || spoiled);
}

template <class Args>
void draw_input(Draw& draw, Args& args) {
  args.activation = draw.activation();
  args.x = draw.matrix(draw.float_type(), {args.rows, widened(args.cols, args.activation)});
  args.norm = draw.norm(args.cols, args.activation);
}

// The norm came after the first release.
template <class Args>
void finish_input(Draw& draw, fp8mm_status (*function)(const Args*), Args& args,
                  std::initializer_list<fp8mm_matrix*> arrays) {
  constexpr size_t kOldest = offsetof(Args, norm);
  const bool has_norm = args.norm.kind || args.norm.eps != 0;
  finish_rows(draw, function, args, arrays, kOldest, has_norm ? sizeof args : kOldest);
}

void quantize(Draw& draw) {
  auto args = start_rows<fp8mm_quantize_args>(draw);
  draw_input(draw, args);
  const int mode = draw.random.between(0, FP8MM_POWER_OF_TWO);
  const bool fixed = mode == FP8MM_FIXED_SCALE;
  args.q = draw.matrix(draw.fp8_type(), {args.rows, args.cols});
  args.scale = draw.scale(fixed ? draw.scale_type() : FP8MM_FLOAT32, {args.rows, args.cols}, false, !fixed);
  args.flags = draw.flags(draw.wrong() ? FP8MM_FIXED_SCALE | FP8MM_POWER_OF_TWO : mode);
  if (!fixed) args.amax_limit = draw.random.pick<double>({0, 0, 1, 1e-300, 1e300, INFINITY});
  if (draw.wrong()) args.amax_limit = draw.random.pick<double>({-1, -INFINITY, NAN});
  finish_input(draw, fp8mm_quantize, args, {&args.x, &args.q, &args.scale.values});
}

void sparsify(Draw& draw) {
  auto args = start_rows<fp8mm_sparsify_args>(draw);
  draw_input(draw, args);
  draw.sparse({args.rows, args.cols}, args.values, args.meta);
  args.scale = draw.scale(FP8MM_FLOAT32, {args.rows, args.cols}, true, /*is_output=*/true);
  if (draw.wrong()) args.reserved = draw.unknown(0);
  finish_input(draw, fp8mm_sparsify, args, {&args.x, &args.values, &args.scale.values});
}

void dequantize(Draw& draw) {
  auto args = start_rows<fp8mm_dequantize_args>(draw);
  const Extent extent{args.rows, args.cols};
  const bool sparse = draw.random.one_in(2);
  if (sparse) draw.sparse(extent, args.q, args.meta);
  if (!sparse) args.q = draw.matrix(draw.fp8_type(), extent);
  args.scale = draw.scale(draw.scale_type(), extent, sparse);
  args.x = draw.matrix(draw.float_type(), extent);
  constexpr size_t kOldest = offsetof(fp8mm_dequantize_args, meta);
  finish_rows(draw, fp8mm_dequantize, args, {&args.q, &args.scale.values, &args.x}, kOldest,
              sparse ? sizeof args : kOldest);
}

template <class Info>
Info* blank(Draw& draw) {
  return sized(draw, Info{}, sizeof(Info), sizeof(Info), /*is_input=*/false);
}

void devices(Draw& draw) {
  const fp8mm_device device = draw.device();
  judge(draw, fp8mm_preload(device), draw.must_fail);
  if (draw.random.one_in(2)) {
    auto* info = blank<fp8mm_device_info>(draw);
    judge(draw, fp8mm_get_device_info(device, info), draw.must_fail);
  } else {
    const int32_t index = draw.wrong() ? draw.unknown(1000) : 0;
    auto* info = blank<fp8mm_kernel_info>(draw);
    judge(draw, fp8mm_get_kernel_info(device, index, info), draw.must_fail);
  }
  draw.remember();
  // Unlike other results, a count is set by a refusal too.
  int32_t count = -1, *given = draw.wrong() ? nullptr : &count;
  judge(draw, fp8mm_device_count(device.backend, given), device.backend != FP8MM_CPU || !given);
  CHECK(!given || count == (device.backend == FP8MM_CPU), "the count is wrong");
  CHECK(std::strchr(fp8mm_version(), '.'), "the version is wrong");
}

void thread_pool(Draw& draw) {
  const auto in_turn = [](void*, int32_t count, void (*task)(void*), void* argument) {
    while (count-- > 0) task(argument);
  };
  fp8mm_thread_pool pool{.run = in_turn, .threads = draw.random.pick({1, 3, 1000, INT32_MAX})};
  if (draw.wrong()) pool.run = nullptr;
  if (draw.wrong()) pool.threads = draw.random.pick({0, -1, INT32_MIN});
  if (draw.wrong()) pool.reserved = draw.unknown(0);
  const fp8mm_thread_pool* given = sized(draw, pool, sizeof pool, sizeof pool);
  judge(draw, fp8mm_use_thread_pool(given), given && draw.must_fail);
  Draw next(draw.random.bits());
  hostile_linear(next);
  CHECK(fp8mm_use_thread_pool(nullptr) == FP8MM_OK, "the library's threads can't be had again");
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 3, "usage: hostile FIRST_SEED COUNT");
  const long first = std::atol(argv[1]), count = std::atol(argv[2]);
  for (long seed = first; seed < first + count; ++seed) {
    std::snprintf(doing, sizeof doing, "seed %ld", seed);
    Draw draw(seed);
    draw.random.pick({gemm, gemm, gemm, hostile_linear, hostile_linear, hostile_linear, hostile_feed_forward,
                      hostile_moe, quantize, quantize, sparsify, dequantize, devices, thread_pool})(draw);
  }
  std::printf("%ld calls passed and %ld were refused\n", passed, refused);
}

#include "backends/cpu/gemm_plan.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/rows_of_a.hpp"
#include "backends/cpu/scales.hpp"
#include "backends/cpu/slices.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace fp8mm::cpu {
namespace {

// A wider task spends less on packing a, but its sums leave the cache and the threads' shares get coarse.
constexpr int64_t kMaxSums = 256 * 1024;
constexpr int64_t kMaxTaskN = 1024;

constexpr double kNanosecondsPerCall = 500;
constexpr double kNanosecondsPerTile = 10;
constexpr double kNanosecondsPerOutput = 2;
constexpr double kNanosecondsPerTransposedCode = 0.6;
constexpr double kNanosecondsPerGatheredCode = 1;
constexpr double kNanosecondsPerExpandedCode = 0.15;
constexpr double kNanosecondsPerScaledSum = 0.2;

double staging_nanoseconds(const Matrix& matrix, const Matrix& meta) {
  if (matrix.col_stride == 1) return meta.type ? kNanosecondsPerExpandedCode : 0;
  return matrix.row_stride == 1 ? kNanosecondsPerTransposedCode : kNanosecondsPerGatheredCode;
}

double task_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int64_t m, int64_t n) {
  const double rows = round_up(m, kernel.step_m) * parts_of_a(gemm, kernel),
               cols = round_up(n, kernel.tile_n);
  const double tiles_m = divide_up(m, kernel.tile_m);
  const double decodes_of_b = kernel.pack_b ? 1 : tiles_m * parts_of_a(gemm, kernel);
  const double per_k = rows * cols / kernel.rates.products + rows / kernel.rates.a_codes +
                       cols * decodes_of_b / kernel.rates.b_codes +
                       m * staging_nanoseconds(gemm.a, gemm.a_meta) +
                       n * staging_nanoseconds(gemm.b, gemm.b_meta);
  const int64_t depth = slice_depth(gemm, kernel), slices = divide_up(gemm.k, depth);
  const double padded_k = depth % kStep ? slices * round_up(depth, kStep) : round_up(gemm.k, kStep);
  const double tiles = tiles_m * cols / kernel.tile_n * slices;
  const double scaled_sums = scales_change_along_k(gemm) ? rows * cols * slices : 0;
  return per_k * padded_k + tiles * kNanosecondsPerTile + scaled_sums * kNanosecondsPerScaledSum +
         kNanosecondsPerOutput * m * n;
}

Plan cut(const Gemm& gemm, const GemmKernel& kernel, int threads) {
  Plan best{};
  double best_time = std::numeric_limits<double>::infinity();
  const int64_t block_m = most_task_rows(gemm, kernel), fewest_m = divide_up(gemm.m, block_m);
  const int step_n = kernel.tile_n * (is_gated(gemm.epilogue.activation) ? 2 : 1);
  for (int64_t parts_m = fewest_m; parts_m < fewest_m + threads; ++parts_m) {
    const int64_t task_m =
        std::min(round_up(divide_up(gemm.m, parts_m), kernel.tile_m), round_up(gemm.m, kernel.step_m));
    const int64_t tasks_m = gemm.batch * divide_up(gemm.m, task_m);
    const int64_t fewest_n = divide_up(gemm.n, std::min(kMaxTaskN, kMaxSums / task_m));
    // n is cut into as many parts as the threads can take without more rounds than the fewest parts need.
    const int64_t parts_n = round_up(tasks_m * fewest_n, threads) / tasks_m;
    const int64_t task_n = round_up(divide_up(gemm.n, parts_n), step_n);
    const int64_t tasks = tasks_m * divide_up(gemm.n, task_n);
    const double time = divide_up(tasks, threads) * task_nanoseconds(gemm, kernel, task_m, task_n);
    if (time < best_time) {
      best_time = time;
      const int64_t tiles_k = std::min(block_m / task_m, divide_up(gemm.k, kernel.tile_k));
      best = {static_cast<int>(std::min<int64_t>(threads, tasks)), static_cast<int>(task_m),
              static_cast<int>(task_n), static_cast<int>(std::max<int64_t>(tiles_k, 1) * kernel.tile_k)};
    }
    if (task_m <= kernel.tile_m) break;
  }
  return best;
}

double one_thread_nanoseconds(const Gemm& gemm, const GemmKernel& kernel) {
  const Plan plan = cut(gemm, kernel, 1);
  const auto band = [&](int64_t m) {
    return task_nanoseconds(gemm, kernel, m, plan.task_n) * gemm.n / std::min<int64_t>(plan.task_n, gemm.n);
  };
  const int64_t last_m = gemm.m % plan.task_m;
  return gemm.batch * (gemm.m / plan.task_m * band(plan.task_m) + (last_m > 0 ? band(last_m) : 0));
}

}  // namespace

int most_task_rows(const Gemm& gemm, const GemmKernel& kernel) {
  return static_cast<int>(round_up(kernel.block_m / parts_of_a(gemm, kernel), kernel.tile_m));
}

Gemm as_batch(Gemm gemm, int64_t batch, int64_t m) {
  gemm.batch = batch;
  gemm.m = m;
  gemm.routing = {};
  return gemm;
}

Plan plan_gemm(const Gemm& gemm, const GemmKernel& kernel, int threads) {
  return cut(gemm, kernel, threads_for(one_thread_nanoseconds(gemm, kernel), threads));
}

int typical_threads(const Gemm& gemm, int threads) {
  constexpr double kProductsPerNanosecond = 40, kCodesPerNanosecond = 10;  // The rates of a middling kernel.
  return threads_for(
      (gemm.m / kProductsPerNanosecond + 1 / kCodesPerNanosecond) * gemm.n * gemm.k * gemm.batch, threads);
}

double gemm_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int threads) {
  return kNanosecondsPerCall + one_thread_nanoseconds(gemm, kernel) / typical_threads(gemm, threads);
}

}  // namespace fp8mm::cpu

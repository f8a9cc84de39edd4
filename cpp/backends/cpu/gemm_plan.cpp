#include "backends/cpu/gemm_plan.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/rounding.hpp"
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

double staging_nanoseconds(const Matrix& matrix) {
  if (matrix.col_stride == 1) return 0;
  return matrix.row_stride == 1 ? kNanosecondsPerTransposedCode : kNanosecondsPerGatheredCode;
}

double task_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int64_t m, int64_t n) {
  const double rows = round_up(m, kernel.step_m), cols = round_up(n, kernel.tile_n);
  const double tiles_m = divide_up(m, kernel.tile_m);
  const double decodes_of_b = kernel.pack_b ? 1 : tiles_m;
  const double per_k = rows * cols / kernel.rates.products + rows / kernel.rates.a_codes +
                       cols * decodes_of_b / kernel.rates.b_codes + m * staging_nanoseconds(gemm.a) +
                       n * staging_nanoseconds(gemm.b);
  const double tiles = tiles_m * cols / kernel.tile_n * divide_up(gemm.k, kernel.tile_k);
  return per_k * round_up(gemm.k, kStep) + tiles * kNanosecondsPerTile + kNanosecondsPerOutput * m * n;
}

Plan cut(const Gemm& gemm, const GemmKernel& kernel, int threads) {
  Plan best{};
  double best_time = std::numeric_limits<double>::infinity();
  const int64_t fewest_m = divide_up(gemm.m, kernel.block_m);
  for (int64_t parts_m = fewest_m; parts_m < fewest_m + threads; ++parts_m) {
    const int64_t task_m =
        std::min(round_up(divide_up(gemm.m, parts_m), kernel.tile_m), round_up(gemm.m, kernel.step_m));
    const int64_t tasks_m = divide_up(gemm.m, task_m);
    const int64_t fewest_n = divide_up(gemm.n, std::min(kMaxTaskN, kMaxSums / task_m));
    // As many parts as fit in the rounds that the fewest would take.
    const int64_t parts_n = round_up(tasks_m * fewest_n, threads) / tasks_m;
    const int64_t task_n = round_up(divide_up(gemm.n, parts_n), kernel.tile_n);
    const int64_t tasks = tasks_m * divide_up(gemm.n, task_n);
    const double time = divide_up(tasks, threads) * task_nanoseconds(gemm, kernel, task_m, task_n);
    if (time < best_time) {
      best_time = time;
      const int64_t tiles_k = std::min(kernel.block_m / task_m, divide_up(gemm.k, kernel.tile_k));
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
  return gemm.m / plan.task_m * band(plan.task_m) + (last_m > 0 ? band(last_m) : 0);
}

}  // namespace

Plan plan_gemm(const Gemm& gemm, const GemmKernel& kernel, int threads) {
  return cut(gemm, kernel, threads_for(one_thread_nanoseconds(gemm, kernel), threads));
}

double gemm_nanoseconds(const Gemm& gemm, const GemmKernel& kernel, int threads) {
  // A middling kernel's speed, standing in for this one's in the number of threads.
  constexpr double kProductsPerNanosecond = 40, kCodesPerNanosecond = 10;
  const double typical = (gemm.m / kProductsPerNanosecond + 1 / kCodesPerNanosecond) * gemm.n * gemm.k;
  return kNanosecondsPerCall + one_thread_nanoseconds(gemm, kernel) / threads_for(typical, threads);
}

}  // namespace fp8mm::cpu

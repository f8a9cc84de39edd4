#include "backends/cpu/passes.hpp"
#include "backends/cpu/row_tasks.hpp"
#include "backends/cpu/scales.hpp"
#include "backends/cpu/sparse.hpp"

namespace fp8mm::cpu {

void run_pass(const Dequantize& problem, const RowKernels& kernels, int threads) {
  for_each_piece(all_of(problem.rows), all_of(problem.cols), threads, [&](int64_t row, Range cols) {
    alignas(kCacheLine) uint8_t expanded[kPiece];
    if (problem.meta.type) expand_row(kernels, problem.q, problem.meta, row, cols, expanded);
    const Vector codes = problem.meta.type ? Vector{expanded, problem.q.type, 1} : row_of(problem.q, row);
    const int64_t first_code = problem.meta.type ? cols.first : 0;
    for_each_run(kernels, problem.scale, row, cols, [&](Range run, float scale) {
      alignas(kCacheLine) float values[kPiece];
      read_codes(kernels, codes, {run.first - first_code, run.count}, scale, values);
      write_floats(kernels, values, row_of(problem.x, row), run);
    });
  });
}

}  // namespace fp8mm::cpu

#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/passes.hpp"
#include "backends/cpu/prepared_rows.hpp"
#include "backends/cpu/row_tasks.hpp"

namespace fp8mm::cpu {

void run_pass(const Transform& pass, const RowKernels& kernels, int threads) {
  PreparedRows x(kernels, pass.x, pass.cols, pass.norm, pass.activation);
  for_each_piece(all_of(pass.rows), all_of(pass.cols), threads, [&, x](int64_t row, Range cols) mutable {
    if (!pass.row_map.in_use(row)) return;
    alignas(kCacheLine) float values[kPiece];
    if (pass.x.type) {
      x.read(pass.row_map.source(row), cols, values);
    } else {
      std::fill_n(values, padded(cols), 0.0f);
    }
    finish_piece(kernels, {.residual = pass.residual}, values, nullptr, pass.y, row, cols);
  });
}

}  // namespace fp8mm::cpu

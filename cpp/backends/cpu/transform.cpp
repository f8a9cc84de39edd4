#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/passes.hpp"
#include "backends/cpu/prepared_rows.hpp"
#include "backends/cpu/row_tasks.hpp"
#include "core/numerics.hpp"

namespace fp8mm::cpu {
namespace {

// The quantiser's kernel makes NaN of an infinity, so the values are clamped first.
void write_saturated(const Transform& pass, const RowKernels& kernels, float* values, int64_t row,
                     Range cols) {
  if (pass.residual.type) {
    alignas(kCacheLine) float residuals[kPiece];
    read_floats(kernels, row_of(pass.residual, row), cols, residuals);
    kernels.finish(FP8MM_NO_ACTIVATION, values, nullptr, residuals, padded(cols));
  }
  const float factor = pass.factor.type ? read_float(kernels, row_of(pass.factor, 0), 0) : 1.0f;
  const float largest = format_of(pass.y.type).largest;
  for (int i = 0; i < padded(cols); ++i) values[i] = std::clamp(values[i] * factor, -largest, largest);
  write_codes(kernels, values, 1.0f, row_of(pass.y, row), cols, {});
}

}  // namespace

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
    if (is_fp8(pass.y.type)) return write_saturated(pass, kernels, values, row, cols);
    finish_piece(kernels, {.residual = pass.residual}, values, nullptr, pass.y, row, cols);
  });
}

}  // namespace fp8mm::cpu

#include "backends/cpu/segments.hpp"

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

Segments::Segments(const Gemm& gemm, int most_rows) : gemm_(gemm), longest_(gemm.grouped() ? 0 : gemm.m) {
  if (!gemm.grouped()) return;
  rest_ = all_of(gemm.m);
  const auto* sizes = static_cast<const int32_t*>(gemm.routing.sizes.data);
  for (int64_t group = 0; group < gemm.batch && rest_.count > 0; ++group) {
    const Range rows = part_of(rest_, 0, std::max(int32_t{sizes[group * gemm.routing.sizes.col_stride]}, 0));
    for (int64_t row = 0; row < rows.count; row += most_rows) {
      groups_.push_back({group, part_of(rows, row, most_rows)});
    }
    longest_ = std::max<int64_t>(longest_, std::min(rows.count, most_rows));
    rest_ = part_of(rest_, rows.count, rest_.count);
  }
}

Gemm nth_matrix(Gemm gemm, int64_t matrix) {
  for (Matrix* array :
       {&gemm.a, &gemm.b, &gemm.d, &gemm.a_scale.values, &gemm.b_scale.values, &gemm.epilogue.bias}) {
    *array = nth_matrix(*array, matrix);
  }
  return gemm;
}

}  // namespace fp8mm::cpu

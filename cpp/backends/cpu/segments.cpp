#include "backends/cpu/segments.hpp"

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

Segments::Segments(const Gemm& gemm, int most_rows) : gemm_(gemm), longest_(has_sizes() ? 0 : gemm.m) {
  if (!has_sizes()) return;
  int64_t first = 0;
  for (int64_t group = 0; group < gemm.batch && first < gemm.m; ++group) {
    const Range rows{first, load_count(gemm.routing.sizes, group, gemm.m - first)};
    for (int64_t row = 0; row < rows.count; row += most_rows) {
      groups_.push_back({group, part_of(rows, row, most_rows)});
    }
    longest_ = std::max<int64_t>(longest_, std::min(rows.count, most_rows));
    if (gemm.grouped()) first = rows.end();
  }
  if (gemm.grouped()) rest_ = {first, static_cast<int>(gemm.m - first)};
}

Gemm nth_matrix(Gemm gemm, int64_t matrix) {
  gemm.for_each_array([&](const char*, Matrix& array) {
    if (array.data) array.data = address({array.data, array.type, array.batch_stride}, matrix);
  });
  return gemm;
}

}  // namespace fp8mm::cpu

// Sparsifying against the scalar definition, byte for byte, and dequantising its result.
#include <array>
#include <random>

#include "arrays.hpp"

namespace fp8mm::check {
namespace {

// keep_two's rule, by sorting.
int sorted_nibble(const float* x) {
  const auto rank = [&](int i) { return std::isfinite(x[i]) ? std::fabs(x[i]) : INFINITY; };
  std::array<int, 4> order = {0, 1, 2, 3};
  std::ranges::stable_sort(order, [&](int i, int j) { return rank(i) > rank(j); });
  return std::min(order[0], order[1]) | std::max(order[0], order[1]) << 2;
}

// x has twice as many columns as the result, for a gate.
void check_matrix(const Device& device, const Array& x, fp8mm_activation activation, fp8mm_type format,
                  int layout) {
  const int64_t rows = x.rows, cols = x.cols / 2;
  SparseArrays q(rows, cols, format, layout);
  Array scales(rows, 1, FP8MM_FLOAT32), back(rows, cols, FP8MM_FLOAT32, layout);
  const std::string what = device.architecture + " sparsify " + std::to_string(rows) + "x" +
                           std::to_string(cols) + ", activation " + std::to_string(activation);
  const Scale scale = scales.as_scale({});
  const Quantize problem{rows,  cols,  x.matrix,   q.values.matrix, scale,
                         false, false, activation, INFINITY,        q.meta.matrix};
  require(cpu_backend().run(problem, device, nullptr).ok(), what);
  if (cols > 0) {
    require(
        cpu_backend()
            .run(Dequantize{rows, cols, q.values.matrix, back.matrix, scale, q.meta.matrix}, device, nullptr)
            .ok(),
        what);
  }

  for (int64_t row = 0; row < q.meta.rows; ++row) {
    std::vector<float> y(2 * q.values.cols);
    for (int64_t col = 0; row < rows && col < cols; ++col)
      y[col] = activate(activation, x.get(row, col), x.get(row, cols + col));
    std::vector<int64_t> kept;
    for (int64_t group = 0; group < q.values.cols / 2; ++group) {
      const float* four = &y[4 * group];
      const int nibble = keep_two(four[0], four[1], four[2], four[3]);
      require(row >= rows || nibble == sorted_nibble(four), "keep_two", row, group);
      require((*q.meta.at(row, group % 32 / 2, group / 32) >> group % 2 * 4 & 15) == nibble,
              what + ", metadata", row, group);
      kept.insert(kept.end(), {4 * group + (nibble & 3), 4 * group + (nibble >> 2)});
    }
    if (row >= rows) continue;
    float amax = 0;
    for (const int64_t col : kept) amax = std::max(amax, is_finite(y[col]) ? std::fabs(y[col]) : 0);
    const float expected = scale_for(amax, INFINITY, false, format_of(format));
    require(same(scales.get(row, 0), expected), what + ", scale", row);
    std::vector<float> dense(y.size());
    for (int64_t i = 0; i < q.values.cols; ++i) {
      require(*q.values.at(row, i) == quantize_value(y[kept[i]], expected, format_of(format)), what, row, i);
      dense[kept[i]] = q.values.get(row, i) * expected;
    }
    for (int64_t col = 0; col < cols; ++col)
      require(same(back.get(row, col), dense[col]), what + ", dequantised", row, col);
  }
  require(q.values.only_elements_written() && q.meta.only_elements_written() && back.only_elements_written(),
          what + " wrote outside");
}

}  // namespace

void check_sparsify(const Device& device) {
  // Every group of four of these, which takes in every order and every tie.
  constexpr float kValues[] = {0, -0.0f, 1e-40f, 1, -1, 2, -INFINITY, NAN};
  constexpr int kRows = 16, kCols = 8 * 8 * 8 * 8 * 4 / kRows;
  Array groups(kRows, 2 * kCols, FP8MM_FLOAT32);
  for (int i = 0; i < kRows * kCols; ++i) groups.set(i / kCols, i % kCols, kValues[i / 4 >> i % 4 * 3 & 7]);
  check_matrix(device, groups, FP8MM_NO_ACTIVATION, FP8MM_E4M3, kRowMajor);

  std::minstd_rand random;
  const int64_t shapes[][2] = {{2, 0}, {3, 1}, {129, 6}, {2, 64}, {128, 160}, {3, 1025}, {1, 5200}};
  for (int variant = 0; variant < 28; ++variant) {
    const fp8mm_type type = kFloats[variant % 4];
    Array x(shapes[variant % 7][0], 2 * shapes[variant % 7][1], type, variant % kLayouts);
    x.randomize(random);
    check_matrix(device, x, random() % kActivations, kFormats[random() % 4], variant % kOneRow);
  }
}

}  // namespace fp8mm::check

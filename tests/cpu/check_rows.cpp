// Quantising and dequantising against the scalar definition, bit for bit.
#include <random>

#include "arrays.hpp"

namespace fp8mm::check {
namespace {

// x has twice as many columns as q, for swiglu. A fixed scale of NaN means that scales are computed.
void check_quantize(const Device& device, const Array& x, Quantize problem, fp8mm_type format, int layout,
                    float fixed_scale) {
  const int64_t rows = problem.rows, cols = problem.cols;
  Array q(rows, cols, format, layout), scales(problem.per_tensor ? 1 : rows, 1, FP8MM_FLOAT32);
  const auto block = [&](int64_t row) { return problem.per_tensor ? 0 : row; };
  problem.x = x.matrix, problem.q = q.matrix, problem.scale = scales.column();
  problem.fixed_scale = fixed_scale == fixed_scale;
  for (int64_t row = 0; row < rows; ++row) scales.set(block(row), 0, fixed_scale);
  const std::string what = device.architecture + " quantize " + std::to_string(rows) + "x" +
                           std::to_string(cols) + " to format " + std::to_string(format) + ", activation " +
                           std::to_string(problem.activation);
  require(cpu_backend().quantize(problem, device, nullptr).ok(), what);

  std::vector<float> values(rows * cols), amax(rows);
  for (int64_t i = 0; i < rows * cols; ++i) {
    const int64_t row = i / cols, col = i % cols;
    values[i] = activate(problem.activation, x.get(row, col), x.get(row, cols + col));
    if (is_finite(values[i])) amax[block(row)] = std::max(amax[block(row)], std::fabs(values[i]));
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float scale = problem.fixed_scale ? fixed_scale
                                            : scale_for(amax[block(row)], problem.amax_limit,
                                                        problem.power_of_two, format_of(format));
    require(same(scales.get(block(row), 0), scale), what + ", scale", row);
    for (int64_t col = 0; col < cols; ++col) {
      require(*q.at(row, col) == quantize_value(values[row * cols + col], scale, format_of(format)), what,
              row, col);
    }
  }
  require(q.only_elements_written(rows, cols), what + " wrote outside q");
}

// Every 16-bit pattern, which takes in every tie, subnormal and special value of the formats.
void check_every_value(const Device& device) {
  constexpr int kSide = 256;
  for (const fp8mm_type type : {FP8MM_BFLOAT16, FP8MM_FLOAT16}) {
    Array x(kSide, 2 * kSide, type);
    for (int i = 0; i < kSide * kSide; ++i)
      x.set_bits(i / kSide, i % kSide, i), x.set(i / kSide, kSide + i % kSide, 3);
    Quantize problem{};
    problem.rows = problem.cols = kSide, problem.amax_limit = INFINITY;
    for (const fp8mm_type format : kFormats) check_quantize(device, x, problem, format, kRowMajor, 1);
    check_quantize(device, x, problem, FP8MM_E5M2FNUZ, kRowMajor, -0.0f);
    for (const fp8mm_activation activation : {FP8MM_RELU, FP8MM_RELU2, FP8MM_SWIGLU}) {
      problem.activation = activation;
      check_quantize(device, x, problem, FP8MM_E4M3, kRowMajor, NAN);
    }
  }
}

void check_options(const Device& device) {
  std::minstd_rand random;
  const int64_t shapes[][2] = {{2, 0}, {3, 1}, {5, 63}, {2, 64}, {3, 1025}, {1, 6200}, {300, 1}};
  for (int variant = 0; variant < 141; ++variant) {
    Quantize problem{};
    const bool threaded = variant == 140;
    problem.rows = threaded ? 200 : shapes[variant % 7][0],
    problem.cols = threaded ? 1100 : shapes[variant % 7][1];
    problem.per_tensor = threaded || random() % 2, problem.power_of_two = random() % 2;
    problem.activation = random() % 4, problem.amax_limit = random() % 3 ? INFINITY : 2.7f;
    const fp8mm_type type = kFloatTypes[variant % 3];
    Array x(problem.rows, 2 * problem.cols, type, variant % kLayouts);
    for (int64_t i = 0; i < problem.rows * 2 * problem.cols; ++i) {
      const uint32_t bits = to_bits(std::normal_distribution<float>(0, 4)(random));
      x.set_bits(i % problem.rows, i / problem.rows, type == FP8MM_FLOAT32 ? bits : bits >> 16);
    }
    const float fixed_scale = threaded || random() % 4 ? NAN : 0.0123f;
    check_quantize(device, x, problem, kFormats[random() % 4], variant % kOneRow, fixed_scale);
  }
}

void check_dequantize(const Device& device) {
  constexpr float kScales[] = {1, -0.3f, 1.00390625f, 1.00048828125f, 146.25f, 3e-5f, 1e-39f, 1e36f};
  constexpr int kRows = std::size(kScales);
  for (int variant = 0; variant < 24; ++variant) {
    const int64_t cols = variant < 12 ? 256 : 1100;
    Array q(kRows, cols, kFormats[variant % 4], variant % kLayouts), scales(kRows, 1, FP8MM_FLOAT32);
    Array x(kRows, cols, kFloatTypes[variant % 3], variant / 2 % kOneRow);
    for (int row = 0; row < kRows; ++row) {
      scales.set(row, 0, kScales[row]);
      for (int col = 0; col < cols; ++col) q.set_bits(row, col, col + row);
    }
    const std::string what = device.architecture + " dequantize, variant " + std::to_string(variant);
    require(
        cpu_backend().dequantize({kRows, cols, q.matrix, x.matrix, scales.column()}, device, nullptr).ok(),
        what);
    for (int row = 0; row < kRows; ++row) {
      for (int col = 0; col < cols; ++col) {
        require(same(x.get(row, col), rounded(q.get(row, col) * kScales[row], x.matrix.type)), what, row,
                col);
      }
    }
    require(x.only_elements_written(kRows, cols), what + " wrote outside x");
  }
}

}  // namespace

void check_rows(const Device& device) {
  check_every_value(device);
  check_options(device);
  check_dequantize(device);
}

}  // namespace fp8mm::check

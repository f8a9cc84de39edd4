// Quantising and dequantising against the scalar definition, bit for bit.
#include <random>

#include "arrays.hpp"

namespace fp8mm::check {
namespace {

constexpr Block kTensor{FP8MM_WHOLE, FP8MM_WHOLE};
constexpr Block kBlocks[] = {
    {}, kTensor, {1, 128}, {128, 128}, {2, 50}, {FP8MM_WHOLE, 7}, {2, FP8MM_WHOLE}, {2, 1500}, {1, 1}};

// x has twice as many columns as q, for a gate. A fixed scale of NaN means that scales are computed.
void check_quantize(const Device& device, const Array& x, Quantize problem, fp8mm_type format, int layout,
                    float fixed_scale, Block block) {
  const int64_t rows = problem.rows, cols = problem.cols;
  Array q(rows, cols, format, layout), scales(block.down(rows), block.across(cols), FP8MM_FLOAT32, layout);
  problem.x = x.matrix, problem.q = q.matrix, problem.scale = scales.as_scale(block);
  problem.fixed_scale = fixed_scale == fixed_scale;
  const auto fixed = [&](int64_t down, int64_t across) {
    return fixed_scale * (1 << (down + 2 * across) % 3);
  };
  scales.for_each(
      [&](int64_t down, int64_t across, int64_t) { scales.set(down, across, fixed(down, across)); });
  const std::string what = device.architecture + " quantize " + std::to_string(rows) + "x" +
                           std::to_string(cols) + " to format " + std::to_string(format) + ", activation " +
                           std::to_string(problem.activation);
  require(cpu_backend().run(problem, device, nullptr).ok(), what);

  std::vector<float> values(rows * cols), amax(scales.rows * scales.cols);
  q.for_each([&](int64_t row, int64_t col, int64_t) {
    const float value = values[row * cols + col] =
        activate(problem.activation, x.get(row, col), x.get(row, cols + col));
    float& largest = amax[row / block.rows * scales.cols + col / block.cols];
    if (is_finite(value)) largest = std::max(largest, std::fabs(value));
  });
  scales.for_each([&](int64_t down, int64_t across, int64_t) {
    const float computed = scale_for(amax[down * scales.cols + across], problem.amax_limit,
                                     problem.power_of_two, format_of(format));
    require(same(scales.get(down, across), problem.fixed_scale ? fixed(down, across) : computed),
            what + ", scale", down, across);
  });
  q.for_each([&](int64_t row, int64_t col, int64_t) {
    const float scale = scales.get(row / block.rows, col / block.cols);
    require(*q.at(row, col) == quantize_value(values[row * cols + col], scale, format_of(format)), what, row,
            col);
  });
  require(q.only_elements_written() && scales.only_elements_written(), what + " wrote outside q or scale");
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
    for (const fp8mm_type format : kFormats)
      check_quantize(device, x, problem, format, kRowMajor, 1, kTensor);
    check_quantize(device, x, problem, FP8MM_E5M2FNUZ, kRowMajor, -0.0f, {});
    for (fp8mm_activation activation = 1; activation < kActivations; ++activation) {
      problem.activation = activation;
      check_quantize(device, x, problem, FP8MM_E4M3, kRowMajor, NAN, {});
    }
  }
}

void check_options(const Device& device) {
  std::minstd_rand random;
  const int64_t shapes[][2] = {{2, 0}, {3, 1}, {5, 63}, {2, 64}, {3, 1025}, {1, 6200}, {300, 1}};
  for (int variant = 0; variant < 254; ++variant) {
    Quantize problem{};
    const bool threaded = variant >= 252;
    problem.rows = threaded ? 200 : shapes[variant % 7][0],
    problem.cols = threaded ? 1100 : shapes[variant % 7][1];
    const Block block = !threaded ? kBlocks[variant % 9] : variant % 2 ? kTensor : Block{128, 128};
    problem.power_of_two = random() % 2;
    problem.activation = random() % kActivations, problem.amax_limit = random() % 3 ? INFINITY : 2.7f;
    const fp8mm_type type = kFloats[variant % 4];
    Array x(problem.rows, 2 * problem.cols, type, variant % kLayouts);
    x.randomize(random);
    const float fixed_scale = threaded || random() % 4 ? NAN : 0.0123f;
    check_quantize(device, x, problem, kFormats[random() % 4], variant % kOneRow, fixed_scale, block);
  }
}

void check_dequantize(const Device& device) {
  constexpr float kScales[] = {1, -0.3f, 1.00390625f, 1.00048828125f, 146.25f, 3e-5f, 1e-39f, 1e36f};
  constexpr int kRows = std::size(kScales);
  for (int variant = 0; variant < 36; ++variant) {
    const int64_t cols = variant < 12 ? 256 : 1100;
    const Block block = variant < 24 ? Block{} : kBlocks[variant % 9];
    Array q(kRows, cols, kFormats[variant / 3 % 4], variant % kLayouts);
    Array scales(block.down(kRows), block.across(cols), variant % 5 ? FP8MM_FLOAT32 : FP8MM_E8M0);
    Array x(kRows, cols, kFloats[variant % 4], variant / 2 % kOneRow);
    scales.for_each(
        [&](int64_t row, int64_t col, int64_t) { scales.set(row, col, kScales[(row + col) % kRows]); });
    q.for_each([&](int64_t row, int64_t col, int64_t) { q.set_bits(row, col, col + row); });
    const std::string what = device.architecture + " dequantize, variant " + std::to_string(variant);
    require(cpu_backend()
                .run(Dequantize{kRows, cols, q.matrix, x.matrix, scales.as_scale(block), {}}, device, nullptr)
                .ok(),
            what);
    x.for_each([&](int64_t row, int64_t col, int64_t) {
      const float expected = q.get(row, col) * scales.get(row / block.rows, col / block.cols);
      require(same(x.get(row, col), rounded(expected, x.matrix.type)), what, row, col);
    });
    require(x.only_elements_written(), what + " wrote outside x");
  }
}

}  // namespace

void check_rows(const Device& device) {
  check_every_value(device);
  check_options(device);
  check_dequantize(device);
}

}  // namespace fp8mm::check

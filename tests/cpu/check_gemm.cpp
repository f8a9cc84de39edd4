// One GEMM kernel against exact sums: every code of every format pair, then tile edges in every layout.
#include <random>
#include <vector>

#include "arrays.hpp"

namespace fp8mm::check {
namespace {

struct Shape {
  int64_t m, n, k;
};

// `variant` picks the layouts and the float types. fill(a, b) must make every sum exact in float32.
// False if the kernel refuses the problem.
template <class Fill>
bool check_product(const Kernel& kernel, const Device& device, Shape shape, fp8mm_type a_type,
                   fp8mm_type b_type, int variant, Fill fill) {
  const auto [m, n, k] = shape;
  Array a(m, k, a_type, variant % kLayouts), b(n, k, b_type, variant / 2 % kLayouts);
  Array d(m, n, kFloatTypes[(variant + 2) % 3], variant % kOneRow);
  Array a_scale(m, 1, kFloatTypes[variant % 3], variant / 3 % kLayouts);
  Array b_scale(n, 1, kFloatTypes[variant / 2 % 3], variant % kLayouts),
      bias(n, 1, kFloatTypes[variant / 3 % 3]);
  fill(a, b);
  for (int64_t row = 0; row < m; ++row) a_scale.set(row, 0, 0.375f + row % 5);
  for (int64_t col = 0; col < n; ++col)
    b_scale.set(col, 0, 1.25f - col % 7), bias.set(col, 0, col % 9 - 3.5f);

  Gemm gemm{};
  gemm.m = m, gemm.n = n, gemm.k = k, gemm.a = a.matrix, gemm.b = b.matrix, gemm.d = d.matrix;
  gemm.a_scale = a_scale.column(), gemm.b_scale = b_scale.column();
  if (variant % 2) gemm.bias = bias.column();
  const std::string what = kernel.description().name + " " + std::to_string(m) + "x" + std::to_string(n) +
                           "x" + std::to_string(k) + ", formats " + std::to_string(a_type) + " and " +
                           std::to_string(b_type) + ", variant " + std::to_string(variant);
  if (kernel.estimate(gemm, device, 0).refusal) return false;
  require(kernel.launch(gemm, device, 0, nullptr).ok(), what);

  std::vector<float> a_values(m * k), b_values(n * k);
  for (int64_t i = 0; i < m * k; ++i) a_values[i] = a.get(i / k, i % k);
  for (int64_t i = 0; i < n * k; ++i) b_values[i] = b.get(i / k, i % k);
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t col = 0; col < n; ++col) {
      float sum = 0;
      for (int64_t i = 0; i < k; ++i) sum += a_values[row * k + i] * b_values[col * k + i];
      const float expected =
          fmaf(sum * a_scale.get(row, 0), b_scale.get(col, 0), variant % 2 ? bias.get(col, 0) : 0);
      require(same(d.get(row, col), rounded(expected, d.matrix.type)), what, row, col);
    }
  }
  require(d.only_elements_written(m, n), what + " wrote outside d");
  return true;
}

// Row i of one operand holds code i, alone and at a different k in each row; the other is all ones.
void check_codes(const Kernel& kernel, const Device& device, fp8mm_type a_type, fp8mm_type b_type) {
  constexpr int kDepth = 67;
  const auto fill = [](Array& codes, Array& ones) {
    for (int k = 0; k < kDepth; ++k) {
      for (int code = 0; code < 256; ++code) *codes.at(code, k) = code % kDepth == k ? code : 0;
      *ones.at(0, k) = encode(1, format_of(ones.matrix.type));
    }
  };
  check_product(kernel, device, {256, 1, kDepth}, a_type, b_type, 0, fill);
  check_product(kernel, device, {1, 256, kDepth}, a_type, b_type, 0, [&](Array& a, Array& b) { fill(b, a); });
}

}  // namespace

void check_gemm(const Kernel& kernel, Device device) {
  for (const fp8mm_type a_type : kFormats) {
    for (const fp8mm_type b_type : kFormats) check_codes(kernel, device, a_type, b_type);
  }

  const int tile_m = kernel.description().tile_m, tile_n = kernel.description().tile_n;
  const int tile_k = kernel.description().tile_k;
  // Beyond the tile: no k, several tasks along m and along n, several stretches of k, and several threads.
  std::vector<Shape> shapes = {
      {3, 5, 0}, {530, 7, 70}, {2, 1100, 64}, {70, 3, 8 * tile_k + 5}, {40, 300, 512}};
  for (const int m : {1, 2, tile_m - 1, tile_m, tile_m + 1}) {
    for (const int n : {tile_n - 1, tile_n, tile_n + 1}) {
      for (const int k : {1, tile_k - 1, tile_k, tile_k + 1}) shapes.push_back({m, n, k});
    }
  }
  shapes.insert(shapes.end(), 2 * kLayouts, {35, 210, 83});

  std::minstd_rand random;
  int variant = 0;
  for (const Shape shape : shapes) {
    const auto fill = [&](Array& array, int64_t rows) {
      uint8_t codes[15];
      for (int i = 0; i < 15; ++i) codes[i] = encode(i - 7.0f, format_of(array.matrix.type));
      for (int64_t i = 0; i < rows * shape.k; ++i) *array.at(i / shape.k, i % shape.k) = codes[random() % 15];
    };
    device.units = 1 + variant % 5;
    const fp8mm_type a_type = kFormats[random() % 4], b_type = kFormats[random() % 4];
    const auto check = [&](fp8mm_type format) {
      return check_product(kernel, device, shape, a_type, format, variant,
                           [&](Array& a, Array& b) { fill(a, shape.m), fill(b, shape.n); });
    };
    require(check(b_type) || check(FP8MM_E4M3), kernel.description().name + " refused e4m3 weights");
    ++variant;
  }
}

}  // namespace fp8mm::check

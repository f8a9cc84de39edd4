#include "product.hpp"

#include <random>
#include <utility>

namespace fp8mm::check {
namespace {

std::minstd_rand generator;

void fill_with_integers(Array& array) {
  const fp8mm_type type = array.matrix.type;
  uint8_t codes[15];
  for (int i = 0; i < 15 && is_fp8(type); ++i) codes[i] = encode(i - 7.0f, format_of(type));
  array.for_each([&](int64_t row, int64_t col, int64_t matrix) {
    const int i = generator() % 15;
    is_fp8(type) ? array.set_bits(row, col, codes[i], matrix) : array.set(row, col, i - 7.0f, matrix);
  });
}

// Most columns of a become zero, and those of b NaN, which shows if they are read.
void drop_columns(Array& a, Array& b, int one_in) {
  for (int64_t col = 0; col < a.cols; ++col) {
    if (generator() % one_in == 0 && a.get(0, col) != 0) continue;
    for (int64_t row = 0; row < a.rows; ++row)
      a.set_bits(row, col, is_fp8(a.matrix.type) ? 0 : uint64_t{0x80} << 8 * (bytes_of(a.matrix.type) - 1));
    for (int64_t row = 0; row < b.rows; ++row) *b.at(row, col) = format_of(b.matrix.type).nan();
  }
}

// Keeps a random two of every four and zeroes the others. What lies beyond the columns stays NaN.
void compress(Array& dense, Array& values, Array& meta) {
  constexpr int kNibbles[] = {0x4, 0x8, 0xC, 0x9, 0xD, 0xE};
  for (int64_t row = 0; row < dense.rows; ++row) {
    for (int64_t group = 0; 4 * group < dense.cols; ++group) {
      const int nibble = kNibbles[generator() % 6];
      uint8_t& byte = *meta.at(row, group % 32 / 2, group / 32);
      byte = group % 2 ? (byte & 15) | nibble << 4 : 0xF0 | nibble;
      for (int i = 0; i < 4 && 4 * group + i < dense.cols; ++i) {
        const uint8_t code = std::exchange(*dense.at(row, 4 * group + i), 0);
        if (i != (nibble & 3) && i != nibble >> 2) continue;
        *values.at(row, 2 * group + (i == nibble >> 2)) = *dense.at(row, 4 * group + i) = code;
      }
    }
  }
}

// The matrix of b that each row meets, or -1 past the last group.
std::vector<int64_t> groups_of_rows(const Product& product) {
  std::vector<int64_t> groups(product.m, -1);
  int64_t row = 0;
  for (int64_t group = 0; group < product.batch; ++group) {
    for (int64_t i = 0; i < product.group_sizes[group] && row < product.m; ++i) groups[row++] = group;
  }
  return groups;
}

// Scales that change along k are multiplied in.
std::vector<float> values_of(const Array& codes, const Array* scales, Block block) {
  std::vector<float> values;
  codes.for_each([&](int64_t row, int64_t col, int64_t matrix) {
    values.push_back(codes.get(row, col, matrix) *
                     (scales ? scales->get(row / block.rows, col / block.cols, matrix) : 1));
  });
  return values;
}

}  // namespace

bool check_product(const Kernel& kernel, const Device& device, const Product& product, const Fill& fill) {
  const int64_t m = product.m, n = product.n, k = product.k, batch = product.batch;
  const int variant = product.variant;
  const bool has_sizes = !product.group_sizes.empty(), grouped = has_sizes && !product.masked;
  const bool along_k = product.a_block.cols != FP8MM_WHOLE || product.b_block.cols != FP8MM_WHOLE;
  const bool has_a_scale = k > 0 && (is_fp8(product.a_type) || (product.selective && variant % 4 < 2));
  const bool has_bias = variant % 2, gated = is_gated(product.activation),
             in_place = product.residual && variant % 2;
  const int64_t batch_of_a = grouped ? 1 : batch, a_height = product.gathered ? m / 2 + 1 : m;
  const auto scale_type = [&](int i) { return along_k && i % 5 == 4 ? FP8MM_E8M0 : kFloats[i % 4]; };
  Array a(a_height, k, product.a_type, product.sparse == kSparseA ? 0 : variant % kLayouts, batch_of_a);
  Array b(n, k, product.b_type,
          product.selective            ? kColumnMajor
          : product.sparse == kSparseB ? 0
                                       : variant / 2 % kLayouts,
          batch);
  Array d(m, gated ? n / 2 : n, kFloats[variant / 3 % 4], variant % kOneRow, batch_of_a);
  Array residual(m, d.cols, in_place ? d.matrix.type : kFloats[variant / 2 % 4], variant % kLayouts,
                 batch_of_a);
  Array a_scale(product.a_block.down(a_height), product.a_block.across(k), scale_type(variant),
                variant / 3 % kLayouts, batch_of_a);
  Array b_scale(product.b_block.down(n), product.b_block.across(k), scale_type(variant / 2),
                variant % kLayouts, batch);
  Array bias(1, n, kFloats[variant / 3 % 4], variant % kLayouts, batch), a_rows(1, m, FP8MM_INT32),
      sizes(1, batch, variant / 2 % 2 ? FP8MM_INT64 : FP8MM_INT32, variant % kLayouts);
  fill ? fill(a, b) : (fill_with_integers(a), fill_with_integers(b));
  // Powers of two keep partial sums exact.
  const auto scale = [&](float other) { return along_k ? 0.5f * (1 << generator() % 3) : other; };
  a_scale.for_each(
      [&](int64_t row, int64_t col, int64_t i) { a_scale.set(row, col, scale(0.375f + (row + i) % 5), i); });
  b_scale.for_each(
      [&](int64_t row, int64_t col, int64_t i) { b_scale.set(row, col, scale(1.25f - (row + i) % 7), i); });
  bias.for_each([&](int64_t, int64_t col, int64_t i) { bias.set(0, col, (col + i) % 9 - 3.5f, i); });
  for (int64_t i = 0; has_sizes && i < batch; ++i) {
    const int64_t size = product.group_sizes[i];
    sizes.set_bits(0, i,
                   sizes.matrix.type == FP8MM_INT64 ? size : std::clamp<int64_t>(size, INT32_MIN, INT32_MAX));
  }
  const auto source = [&](int64_t row) { return product.gathered ? row * 7 % a_height : row; };
  for (int64_t row = 0; row < m; ++row) a_rows.set_bits(0, row, source(row));
  if (product.residual) residual.randomize(generator);
  if (in_place)
    d.for_each([&](int64_t row, int64_t col, int64_t i) { d.set(row, col, residual.get(row, col, i), i); });
  if (product.selective && !fill) drop_columns(a, b, 1 + variant % 4);

  Gemm gemm{};
  gemm.m = m, gemm.n = n, gemm.k = k, gemm.batch = batch, gemm.selective = product.selective;
  gemm.a = a.matrix, gemm.b = b.matrix, gemm.d = d.matrix;
  if (has_a_scale) gemm.a_scale = a_scale.as_scale(product.a_block);
  if (k > 0) gemm.b_scale = b_scale.as_scale(product.b_block);
  gemm.epilogue.activation = product.activation;
  if (has_bias) gemm.epilogue.bias = bias.matrix;
  if (product.residual) gemm.epilogue.residual = in_place ? d.matrix : residual.matrix;
  if (has_sizes) gemm.routing = {.sizes = sizes.matrix, .masked = product.masked};
  if (product.gathered) gemm.routing.a_rows = a_rows.matrix, gemm.routing.a_height = a_height;
  Array& dense = product.sparse == kSparseA ? a : b;
  SparseArrays sparse(product.sparse ? dense.rows : 0, k, dense.matrix.type, variant % kOneRow);
  if (product.sparse) {
    compress(dense, sparse.values, sparse.meta);
    (product.sparse == kSparseA ? gemm.a : gemm.b) = sparse.values.matrix;
    (product.sparse == kSparseA ? gemm.a_meta : gemm.b_meta) = sparse.meta.matrix;
  }
  const std::string what = kernel.description().name + " " + std::to_string(m) + "x" + std::to_string(n) +
                           "x" + std::to_string(k) + ", types " + std::to_string(product.a_type) + " and " +
                           std::to_string(product.b_type) + ", variant " + std::to_string(variant);
  const Features features = features_of(gemm), takes = kernel.description().takes,
                 needs = kernel.description().needs;
  if (features & ~takes || needs & ~features || kernel.estimate(gemm, device, 0).refusal) return false;
  const std::unique_ptr<Launcher> launcher = variant % 3 ? kernel.prepare(gemm, device, 0) : nullptr;
  require((launcher ? launcher->launch(gemm, device, nullptr) : kernel.launch(gemm, device, 0, nullptr)).ok(),
          what);

  const std::vector<float> a_values =
      values_of(a, along_k && has_a_scale ? &a_scale : nullptr, product.a_block);
  std::vector<float> b_values = values_of(b, along_k ? &b_scale : nullptr, product.b_block);
  for (int64_t i = 0; product.selective && i < k; ++i) {
    bool needed = false;
    for (int64_t row = 0; row < m; ++row) needed |= a_values[row * k + i] != 0;
    for (int64_t col = 0; !needed && col < n; ++col) b_values[col * k + i] = 0;
  }
  const std::vector<int64_t> groups = grouped ? groups_of_rows(product) : std::vector<int64_t>();
  d.for_each([&](int64_t row, int64_t col, int64_t matrix) {
    const int64_t of_b = grouped ? groups[row] : matrix;
    if (of_b < 0) return require(same(d.get(row, col), 0), what + ", past the last group", row, col);
    if (product.masked && row >= product.group_sizes[matrix]) {
      return require(d.is_untouched(row, col, matrix), what + ", masked", row, col);
    }
    const auto scaled_sum = [&](int64_t b_row) {
      const float* x = a_values.data() + (matrix * a_height + source(row)) * k;
      const float* y = b_values.data() + (of_b * n + b_row) * k;
      float sum = 0;
      for (int64_t i = 0; i < k; ++i) sum += x[i] * y[i];
      return scale_sum(
          sum, along_k || !has_a_scale ? 1 : a_scale.get(source(row) / product.a_block.rows, 0, matrix),
          along_k || k == 0 ? 1 : b_scale.get(b_row / product.b_block.rows, 0, of_b),
          has_bias ? bias.get(0, b_row, of_b) : 0);
    };
    const float expected = finish(product.activation, scaled_sum(col), gated ? scaled_sum(n / 2 + col) : 0,
                                  product.residual ? residual.get(row, col, matrix) : kNoResidual);
    require(same(d.get(row, col, matrix), rounded(expected, d.matrix.type)), what, row, col);
  });
  require(d.only_elements_written(), what + " wrote outside d");
  if (!product.sparse) return true;
  // The result is unspecified, but the unmapped pages around every array must stay untouched.
  sparse.meta.for_each(
      [&](int64_t row, int64_t col, int64_t i) { sparse.meta.set_bits(row, col, generator(), i); });
  require(kernel.launch(gemm, device, 0, nullptr).ok() && d.only_elements_written(),
          what + ", corrupt metadata");
  return true;
}

}  // namespace fp8mm::check

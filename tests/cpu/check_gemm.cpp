// One GEMM kernel against exact sums: every code of every format pair, tile edges in every layout, and then
// each kind of problem.
#include <random>

#include "product.hpp"

namespace fp8mm::check {
namespace {

// Row i of one operand holds code i, alone and at a different k in each row; the other is all ones.
void check_codes(const Kernel& kernel, const Device& device, Product product) {
  constexpr int kDepth = 67;
  const auto fill = [](Array& codes, Array& ones) {
    for (int k = 0; k < kDepth; ++k) {
      for (int code = 0; code < 256; ++code) *codes.at(code, k) = code % kDepth == k ? code : 0;
      *ones.at(0, k) = encode(1, format_of(ones.matrix.type));
    }
  };
  product.m = 256, product.n = 1, product.k = kDepth;
  check_product(kernel, device, product, fill);
  std::swap(product.m, product.n);
  check_product(kernel, device, product, [&](Array& a, Array& b) { fill(b, a); });
}

// Each row of a float a holds one value, with all its bits in use and of any magnitude, or one that isn't
// finite.
void check_range_of_a(const Kernel& kernel, const Device& device, fp8mm_type type) {
  constexpr int kRows = 300, kDepth = 128;
  const auto fill = [=](Array& a, Array& b) {
    std::minstd_rand random;
    a.for_each([&](int64_t row, int64_t col, int64_t) { a.set(row, col, 0); });
    b.for_each(
        [&](int64_t row, int64_t col, int64_t) { *b.at(row, col) = encode(1, format_of(FP8MM_E4M3)); });
    for (int row = 0; row < kRows; ++row) {
      const uint32_t bits = row < 256 ? row << 23 | (random() & 0x7FFFFF) : row % 2 ? kFloatInfinity : row;
      a.set_bits(row, row % kDepth,
                 type == FP8MM_FLOAT32    ? bits
                 : type == FP8MM_BFLOAT16 ? bits >> 16
                                          : bits >> 15);
    }
  };
  // This variant has contiguous operands, no bias and a float32 result.
  require(check_product(kernel, device, {kRows, 1, kDepth, type, FP8MM_E4M3, 30}, fill),
          "weight-only refused");
}

std::vector<Product> plain_products(const Kernel::Description& kernel) {
  // Beyond the tile: no k, several tasks along m and along n, several stretches of k, and several threads.
  std::vector<Product> products = {
      {3, 5, 0}, {530, 7, 70}, {2, 1100, 64}, {70, 3, 8 * kernel.tile_k + 5}, {40, 300, 512}};
  for (const int m : {1, 2, kernel.tile_m - 1, kernel.tile_m, kernel.tile_m + 1}) {
    for (const int n : {kernel.tile_n - 1, kernel.tile_n, kernel.tile_n + 1}) {
      for (const int k : {1, kernel.tile_k - 1, kernel.tile_k, kernel.tile_k + 1})
        products.push_back({m, n, k});
    }
  }
  products.insert(products.end(), 4 * kLayouts, {35, 210, 83});
  // A short k makes strips of several tiles, and the last is ragged.
  for (const int m : {1, 2, 3, 4}) products.insert(products.end(), 2 * kLayouts, {m, 134, 192});
  products.insert(products.end(), 2 * kActivations, {3, 1200, 64});
  return products;
}

void add_other_kinds(std::vector<Product>& products, int tile_k) {
  constexpr Block kRow{}, kBlocks[][2] = {{{1, 128}, {128, 128}},
                                          {{1, 32}, {1, 32}},
                                          {{2, 192}, {3, 2048}},
                                          {{3, 50}, {7, 192}},
                                          {kRow, {16, 1100}},
                                          {{2, 1}, kRow},
                                          {{5, FP8MM_WHOLE}, {9, FP8MM_WHOLE}}};
  for (const auto& [a_block, b_block] : kBlocks) {
    for (Product product : {Product{1, 260, 300},
                            {2, 134, 128},
                            {37, 21, 130},
                            {40, 3, 2 * tile_k + 130},
                            {530, 2, 70},
                            {2, 3, 0}}) {
      product.a_block = a_block, product.b_block = b_block;
      products.push_back(product);
    }
  }
  const std::vector<int64_t> kGroups[] = {
      {0, 1, 0, 40, 3}, {20, 5}, {0, 0}, {-4, 9, INT64_MIN, int64_t{1} << 32, INT64_MAX}, {530, 2}};
  for (const bool blocks : {false, true}) {
    const Block a_block = blocks ? Block{3, 128} : kRow, b_block = blocks ? Block{8, 128} : kRow;
    products.push_back({.m = 5, .n = 19, .k = 200, .a_block = a_block, .b_block = b_block, .batch = 3});
    products.push_back({.m = 35, .n = 70, .k = 256, .a_block = a_block, .b_block = b_block, .batch = 5});
    for (const std::vector<int64_t>& sizes : kGroups) {
      for (const int routing : {0, 1, 2}) {
        products.push_back({.m = sizes[0] > 44 ? 540 : 44,
                            .n = 14,
                            .k = routing == 2 ? 128 : 150,
                            .a_block = a_block,
                            .b_block = b_block,
                            .batch = std::ssize(sizes),
                            .group_sizes = sizes,
                            .masked = routing == 1,
                            .gathered = routing == 2});
      }
    }
  }
  for (const Sparse sparse : {kSparseA, kSparseB}) {
    for (const int k : {0, 6, 128, 160, tile_k + 63, 2 * tile_k}) {
      products.push_back({.m = 1, .n = 130, .k = k, .sparse = sparse});
      products.push_back({.m = 35, .n = 9, .k = k, .sparse = sparse});
    }
  }
}

}  // namespace

void check_gemm(const Kernel& kernel, Device device) {
  const std::string& name = kernel.description().name;
  const bool selective = check_product(kernel, device, {.m = 1, .n = 1, .k = 1, .selective = true});
  require(selective != check_product(kernel, device, {1, 1, 1}),
          name + " takes both or neither of dense and selective");
  for (const fp8mm_type a_type : kFormats) {
    for (const fp8mm_type b_type : kFormats) {
      check_codes(kernel, device, {.a_type = a_type, .b_type = b_type, .selective = selective});
    }
  }

  for (const fp8mm_type type : {FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32}) {
    if (!selective) check_range_of_a(kernel, device, type);
  }

  std::vector<Product> products = plain_products(kernel.description());
  if (selective) {
    products.insert(products.end(), {{1, 4200, 300}, {3, 70, 5000}, {2, 65, 2100}, {33, 1100, 40}});
  } else {
    add_other_kinds(products, kernel.description().tile_k);
  }
  std::minstd_rand random;
  int variant = 0;
  for (Product& product : products) {
    device.units = 1 + variant % 5;
    product.variant = variant++, product.selective = selective;
    product.a_type =
        product.sparse != kSparseA && random() % 2 ? kFloats[random() % 4] : kFormats[random() % 4];
    product.activation = random() % 2 ? random() % kActivations : 0;
    if (is_gated(product.activation) && (selective || product.n % 2))
      product.activation = FP8MM_NO_ACTIVATION;
    product.residual = product.group_sizes.empty() && random() % 3 == 0;
    product.b_type = kFormats[random() % 4];
    if (check_product(kernel, device, product)) continue;
    product.b_type = FP8MM_E4M3;
    require(check_product(kernel, device, product), name + " refused e4m3 weights");
  }
}

}  // namespace fp8mm::check

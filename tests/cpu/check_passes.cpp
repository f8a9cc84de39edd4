// The passes of the layers against their scalar definitions.
#include "arrays.hpp"

namespace fp8mm::check {
namespace {

void run(const Device& device, const Pass& pass) {
  require(cpu_backend().run(pass, device, nullptr).ok(), "a pass");
}

// Rows that come from other rows of x, and runs of five of which only some are in use.
struct MappedRows {
  explicit MappedRows(int64_t rows)
      : sources(1, rows, FP8MM_INT32), counts(1, divide_up(rows, 5), FP8MM_INT64, kPadded) {
    for (int64_t row = 0; row < rows; ++row) sources.set_bits(0, row, row * 3 % rows);
    for (int64_t run = 0; run < counts.cols; ++run) counts.set_bits(0, run, 7 - run % 4 * 3);
  }

  Array sources, counts;
  const RowMap map = {sources.matrix, counts.matrix, 5};
};

// The order in which a norm adds is free, so it alone is checked within a bound.
void check_norm(const Array& x, const Norm& norm, const Array& weight, const Array& y) {
  for (int64_t row = 0; row < y.rows; ++row) {
    double squares = 0;
    for (int64_t col = 0; col < y.cols; ++col) squares += double{x.get(row, col)} * x.get(row, col);
    const double factor = 1 / std::sqrt(squares / y.cols + norm.eps);
    for (int64_t col = 0; col < y.cols; ++col) {
      const double expected = x.get(row, col) * factor * (norm.weight.type ? weight.get(0, col) : 1);
      require(std::fabs(y.get(row, col) - expected) <= 0x1p-20 * std::fabs(expected), "norm", row, col);
    }
  }
}

// Quantising must give the same bytes from x as from its prepared rows.
void check_quantize(const Device& device, Quantize fused, const Array& prepared, Block block) {
  const int64_t rows = prepared.rows, cols = prepared.cols;
  Array q(rows, cols, FP8MM_E4M3), scales(block.down(rows), block.across(cols), FP8MM_FLOAT32);
  Array plain(rows, cols, FP8MM_E4M3), plain_scales(scales.rows, scales.cols, FP8MM_FLOAT32);
  fused.q = q.matrix, fused.scale = scales.as_scale(block);
  run(device, fused);
  run(device, Quantize{rows, cols, prepared.matrix, plain.matrix, plain_scales.as_scale(block)});
  q.for_each([&](int64_t row, int64_t col, int64_t) {
    if (!fused.row_map.in_use(row)) return;
    const int64_t source = fused.row_map.source(row), across = col / block.cols;
    require(*q.at(row, col) == *plain.at(source, col) &&
                scales.get(row / block.rows, across) == plain_scales.get(source / block.rows, across),
            "quantising prepared rows", row, col);
  });
}

void check_preparing(const Device& device, int variant, std::minstd_rand& random) {
  const int64_t shapes[][2] = {{1, 1}, {7, 64}, {21, 130}, {3, 5200}, {5, 63}};
  const int64_t rows = variant ? shapes[variant % 5][0] : 200, cols = variant ? shapes[variant % 5][1] : 1100;
  Array x(rows, 2 * cols, kFloats[variant % 4], variant / 2 % kLayouts);
  Array weight(1, cols, kFloats[random() % 4], random() % kLayouts), prepared(rows, cols, FP8MM_FLOAT32);
  Array y(rows, cols, kFloats[random() % 4], random() % kOneRow);
  Array residual(rows, cols, kFloats[random() % 4], random() % kLayouts);
  x.randomize(random), weight.randomize(random), residual.randomize(random);
  const Norm norm = {variant % 3 == 0, 0.25f, variant % 2 ? Matrix{} : weight.matrix};
  const fp8mm_activation activation = norm.present ? 0 : variant % kActivations;
  run(device, Transform{rows, cols, x.matrix, prepared.matrix, norm, activation});
  if (norm.present) check_norm(x, norm, weight, prepared);

  const MappedRows mapped(rows);
  const RowMap map = random() % 2 ? mapped.map : RowMap{};
  run(device, Transform{rows, cols, x.matrix, y.matrix, norm, activation, residual.matrix, map});
  y.for_each([&](int64_t row, int64_t col, int64_t) {
    if (!map.in_use(row)) return require(y.is_untouched(row, col), "a row not in use", row, col);
    const int64_t source = map.source(row);
    const float value = norm.present ? prepared.get(source, col) : x.get(source, col);
    const float expected = finish(activation, value, x.get(source, cols + col), residual.get(row, col));
    require(same(y.get(row, col), rounded(expected, y.matrix.type)), "transform", row, col);
  });
  require(y.only_elements_written(), "transform wrote outside y");

  Quantize fused{.rows = rows, .cols = cols, .x = x.matrix, .activation = activation, .norm = norm};
  for (const Block block : {Block{4, 50}, Block{FP8MM_WHOLE, FP8MM_WHOLE}})
    check_quantize(device, fused, prepared, block);
  fused.row_map = map;
  for (const Block block : {Block{}, Block{1, 128}}) check_quantize(device, fused, prepared, block);
}

void check_experts(const Device& device, int variant, std::minstd_rand& random) {
  const int64_t tokens = 1 + variant * 3, top = variant % 4, experts = 1 + variant % 5 * 2,
                choices = tokens * top;
  const int64_t cols = variant % 3 ? 70 : 1100;
  Array ids(tokens, top, variant % 3 ? FP8MM_INT64 : FP8MM_INT32, variant % kOneRow),
      sizes(1, experts + 1, FP8MM_INT32);
  Array sources(1, choices, FP8MM_INT32), places(1, choices, FP8MM_INT32);
  const int64_t too_large = ids.matrix.type == FP8MM_INT64 ? int64_t{1} << 32 : experts;
  std::vector<std::vector<int64_t>> chosen(experts);
  ids.for_each([&](int64_t token, int64_t rank, int64_t) {
    const int64_t drawn = static_cast<int64_t>(random() % (experts + 2)) - 1,
                  id = drawn < experts ? drawn : too_large;
    ids.set_bits(token, rank, id);
    if (id >= 0 && id < experts) chosen[id].push_back(token * top + rank);
  });
  run(device, Route{tokens, top, experts, ids.matrix, sizes.matrix, sources.matrix, places.matrix});
  std::vector<int64_t> place_of(choices, -1), source_of(choices, 0);
  int64_t total = 0;
  for (int64_t id = 0; id < experts; ++id) {
    require(load_integer(sizes.matrix, 0, id) == std::ssize(chosen[id]), "an expert's size", id);
    for (const int64_t choice : chosen[id]) source_of[total] = choice / top, place_of[choice] = total++;
  }
  require(load_integer(sizes.matrix, 0, experts) == total, "the total of the choices");
  for (int64_t i = 0; i < choices; ++i) {
    require(load_integer(places.matrix, 0, i) == place_of[i] &&
                load_integer(sources.matrix, 0, i) == source_of[i],
            "routing", i);
  }

  Array sorted(choices, cols, kFloats[variant % 3]),
      weights(tokens, top, kFloats[random() % 4], variant % kOneRow);
  Array residual(tokens, cols, kFloats[random() % 4]),
      y(tokens, cols, kFloats[random() % 4], random() % kOneRow);
  sorted.randomize(random), weights.randomize(random), residual.randomize(random);
  for (int64_t i = 0; i < choices; ++i) {
    if (place_of[i] < 0) weights.set_bits(i / top, i % top, ~uint64_t{0});  // NaN, which must not count.
  }
  run(device,
      Combine{tokens, top, cols, sorted.matrix, places.matrix, weights.matrix, residual.matrix, y.matrix});
  y.for_each([&](int64_t token, int64_t col, int64_t) {
    float sum = 0;
    for (int64_t rank = 0; rank < top; ++rank) {
      const int64_t place = place_of[token * top + rank];
      if (place >= 0) sum = fmaf(weights.get(token, rank), sorted.get(place, col), sum);
    }
    require(same(y.get(token, col), rounded(sum + residual.get(token, col), y.matrix.type)), "combining",
            token, col);
  });
  require(y.only_elements_written(), "combining wrote outside y");
}

}  // namespace

void check_passes(const Device& device) {
  std::minstd_rand random;
  for (int variant = 0; variant < 48; ++variant) check_preparing(device, variant, random);
  for (int variant = 0; variant < 12; ++variant) check_experts(device, variant, random);
}

}  // namespace fp8mm::check

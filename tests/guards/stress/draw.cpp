#include "draw.hpp"

#include <cmath>
#include <cstring>

#include "core/numerics.hpp"

namespace {

using Wide = __int128;

constexpr int64_t kMostBytes = 1 << 20;
constexpr int64_t k31 = int64_t{1} << 31, k32 = int64_t{1} << 32;

int64_t count_blocks(int64_t size, int32_t block) {
  return block == FP8MM_WHOLE ? 1 : (size + block - 1) / block;
}

// A wrong dimension has doomed the call already, so any size will do for its arrays.
Extent tamed(Extent extent) {
  for (int64_t* size : {&extent.rows, &extent.cols, &extent.batch}) {
    if (*size < 0 || *size > k32) *size = 1;
  }
  return extent;
}

}  // namespace

int64_t widened(int64_t size, fp8mm_activation activation) {
  const bool gated = activation == FP8MM_SWIGLU || activation == FP8MM_GEGLU;
  return gated && size > 0 && size < k31 ? 2 * size : size;
}

bool Draw::hostile() { return random.one_in(rarity_) && (may_fail = true); }

int32_t Draw::unknown(int32_t last_known) {
  return random.pick({-1, last_known + 1, 16 + last_known, 256, INT32_MAX, INT32_MIN});
}

int64_t Draw::dimension(int most) {
  if (wrong()) return random.pick<int64_t>({-1, k31, k32, k32 + 1, INT64_MAX, INT64_MIN});
  if (hostile()) return random.pick<int64_t>({46341, 65536, k31 / 2, k31 - 128, k31 - 2, k31 - 1});
  return random.one_in(4) ? random.between(0, 1) : random.between(2, most);
}

uint32_t Draw::flags(uint32_t chosen) { return wrong() ? chosen | 1u << random.between(7, 31) : chosen; }

fp8mm_device Draw::device() {
  if (wrong()) return {unknown(FP8MM_SYCL), 0};
  if (wrong()) return {FP8MM_CPU, unknown(0)};
  if (wrong()) return {random.between(FP8MM_CUDA, FP8MM_SYCL), 0};  // This build has no plug-in.
  return {};
}

fp8mm_activation Draw::activation() {
  return wrong() ? unknown(FP8MM_GEGLU) : random.one_in(3) ? 0 : random.between(FP8MM_RELU, FP8MM_GEGLU);
}

fp8mm_norm Draw::norm(int64_t cols, fp8mm_activation activation) {
  if (activation ? !wrong() : random.one_in(2)) return {};
  fp8mm_norm norm{.kind = wrong() ? unknown(FP8MM_RMS_NORM) : FP8MM_RMS_NORM,
                  .eps = random.pick({0.0f, 1e-6f, 1e-44f, 1e38f})};
  if (wrong()) norm.eps = random.pick({-1.0f, INFINITY, NAN});
  if (random.one_in(2)) norm.weight = matrix(float_type(), {1, cols});
  return norm;
}

uint8_t* Draw::elements(fp8mm_type type, size_t bytes) {
  const size_t misalignment = random.one_in(8);
  uint8_t* first = block(misalignment + bytes) + misalignment;
  if (!fp8mm::is_among(type, fp8mm::kIntegerTypes)) return first;
  for (size_t at = 0; at < bytes; at += fp8mm::bytes_of(type)) {
    const int64_t small = random.between(-1, random.pick({4, 4, 30}));
    if (!random.one_in(8)) std::memcpy(first + at, &small, fp8mm::bytes_of(type));
  }
  blocks_.back().before = blocks_.back().bytes;
  return first;
}

uint8_t* Draw::block(size_t bytes) {
  std::vector<uint8_t> filled(bytes);
  for (size_t at = 0; at < bytes; at += 8) {
    const uint64_t bits = random.bits();
    std::memcpy(&filled[at], &bits, std::min<size_t>(8, bytes - at));
  }
  return keep(std::move(filled));
}

uint8_t* Draw::keep(std::vector<uint8_t> bytes) { return blocks_.emplace_back(bytes, bytes).bytes.data(); }

void Draw::remember() {
  for (Block& block : blocks_) block.before = block.bytes;
}

bool Draw::is_untouched() const {
  return std::ranges::all_of(blocks_, [](const Block& block) { return block.bytes == block.before; });
}

fp8mm_matrix Draw::matrix(fp8mm_type type, Extent extent, bool column_major) {
  extent = tamed(extent);
  const int element = fp8mm::bytes_of(type);
  fp8mm_matrix matrix{.type = type};
  std::pair<int64_t*, int64_t> axes[] = {{&matrix.col_stride, extent.cols},
                                         {&matrix.row_stride, extent.rows},
                                         {&matrix.batch_stride, extent.batch}};
  if (column_major || random.one_in(4)) std::swap(axes[0], axes[1]);
  const bool empty = extent.rows == 0 || extent.cols == 0 || extent.batch == 0;

  Wide next = 1, below = 0, above = element;
  for (const auto& [stride, size] : axes) {
    *stride = static_cast<int64_t>(std::min<Wide>(next, INT64_MAX));
    if (!(column_major && stride == &matrix.row_stride) && random.one_in(8)) *stride *= -1;
    next = std::min<Wide>(next * size + random.pick({0, 0, 3}), INT64_MAX);
    // The stride of a single row or column means nothing, so it is valid whatever it is.
    if (((size == 1 || empty) && random.one_in(2)) || hostile()) {
      *stride = random.pick<int64_t>({0, 0, 1, -1, 7, k31, k32, k32 << 28, k32 << 30, -(k32 << 30), INT64_MAX,
                                      INT64_MIN, INT64_MAX / std::max<int64_t>(size - 1, 2) + 1});
    }
    const Wide reach = Wide{*stride} * std::max<int64_t>(size - 1, 0) * element;
    (reach < 0 ? below : above) += reach < 0 ? -reach : reach;
  }

  const bool fits = !empty && below + above <= kMostBytes;
  if (!empty && !fits) (below + above > UINT64_MAX ? must_fail : too_large) = true;
  matrix.data = fits                        ? elements(type, below + above) + below
                : empty && random.one_in(2) ? nullptr
                                            : block(element);
  if (wrong()) matrix.type = unknown(FP8MM_E8M0);
  if (wrong()) matrix.reserved = unknown(0);
  return matrix;
}

fp8mm_scale Draw::scale(fp8mm_type type, Extent extent, bool by_row, bool is_output) {
  extent = tamed(extent);
  const auto size = [&] { return random.pick<int32_t>({1, 3, 32, 128, FP8MM_WHOLE - 1, FP8MM_WHOLE}); };
  const bool row = (by_row && !hostile()) || random.one_in(2);
  fp8mm_scale scale{.block_rows = row ? 1 : size(), .block_cols = row ? FP8MM_WHOLE : size()};
  const int64_t down = extent.rows == 0 && !is_output ? 0 : count_blocks(extent.rows, scale.block_rows);
  scale.values = matrix(type, {down, count_blocks(extent.cols, scale.block_cols), extent.batch});
  if (wrong()) (random.one_in(2) ? scale.block_rows : scale.block_cols) = random.pick({0, -1, INT32_MIN});
  return scale;
}

void Draw::sparse(Extent extent, fp8mm_matrix& values, fp8mm_matrix& meta) {
  extent = tamed(extent);
  const int64_t sheets = count_blocks(extent.cols, FP8MM_SPARSE_PADDING);
  values = matrix(fp8_type(), {extent.rows, sheets * 64});
  meta = matrix(FP8MM_UINT8, {count_blocks(extent.rows, FP8MM_SPARSE_PADDING) * 128, 16, sheets});
}

#include "caller.hpp"

#include <algorithm>

#include "core/numerics.hpp"
#include "place.hpp"

namespace {

constexpr int kUnwritten = 0xA5;
constexpr size_t kGap = 64, kArenaBytes = Caller::kMostPending * (640 << 10);
constexpr fp8mm::Format kFormat = fp8mm::format_of(FP8MM_E4M3);

int round_up(int size, int step) { return (size + step - 1) / step * step; }

fp8mm_status make_call(const fp8mm_gemm_args& args) { return fp8mm_gemm(&args); }
fp8mm_status make_call(const fp8mm_linear_args& args) { return fp8mm_linear(&args); }
fp8mm_status make_call(const fp8mm_feed_forward_args& args) {
  return args.experts ? fp8mm_moe(&args) : fp8mm_feed_forward(&args);
}
fp8mm_status make_call(const fp8mm_quantize_args& args) { return fp8mm_quantize(&args); }
fp8mm_status make_call(const fp8mm_sparsify_args& args) { return fp8mm_sparsify(&args); }
fp8mm_status make_call(const fp8mm_dequantize_args& args) { return fp8mm_dequantize(&args); }

}  // namespace

fp8mm_status make(const Call& call) {
  return std::visit([](const auto& args) { return make_call(args); }, call);
}

Caller::Caller(uint64_t seed)
    : random_(seed),
      stream_(place::create_stream()),
      arena_(static_cast<uint8_t*>(place::allocate(kArenaBytes))),
      scratch_(place::allocate(kScratchBytes)),
      image_(kArenaBytes, kUnwritten),
      actual_(kArenaBytes) {
  place::fill(arena_, kUnwritten, kArenaBytes, stream_);
  place::fill(scratch_, kUnwritten, kScratchBytes, stream_);
}

Caller::~Caller() {
  place::release(scratch_);
  place::release(arena_);
  place::destroy_stream(stream_);
}

void Caller::check() {
  place::copy_and_wait(actual_.data(), arena_, used_, stream_);
  CHECK(std::memcmp(actual_.data(), image_.data(), used_) == 0, "a result is wrong");
  place::fill(arena_, kUnwritten, used_, stream_);
  std::memset(image_.data(), kUnwritten, used_);
  used_ = 0;
}

Call Caller::draw(Kind kind, bool large) {
  const int m = large ? random_.between(32, 128) : random_.between(1, 16);
  const int n = large ? random_.between(64, 256) : random_.between(1, 40);
  int k = large ? random_.between(256, 496) : random_.between(1, 272);
  if (random_.one_in(2)) k = round_up(k, 16);
  // A narrower part of the inputs' 2:4 form would have padding that isn't zero.
  if (kind == Kind::kSparseA || kind == Kind::kSparseB) k = round_up(k, FP8MM_SPARSE_PADDING);
  if (kind == Kind::kSparsify) k = round_up(k, 4);
  const Rectangle first{draw_top(), m, k}, second{draw_top(), n, k};
  const Rectangle single = large ? Rectangle{first.top, m + 172, k} : first;

  Call call = kind == Kind::kQuantize ? Call(draw_quantize(single))
              : kind == Kind::kLinear ? Call(draw_linear(first, second))
              : kind == Kind::kFeedForward || kind == Kind::kMoe
                  ? Call(draw_feed_forward(kind == Kind::kMoe, first, second))
              : kind == Kind::kSparsify   ? Call(draw_sparsify(single))
              : kind == Kind::kDequantize ? Call(draw_dequantize(single))
                                          : Call(draw_gemm(kind, first, second));
  std::visit(
      [&](auto& args) {
        args.struct_size = sizeof args;
        args.device = place::kDevice;
        args.stream = stream_;
      },
      call);
  return call;
}

Caller::Output Caller::reserve(fp8mm_type type, int rows, int cols, bool may_pad) {
  const int stride = may_pad && random_.one_in(2) ? round_up(cols, 16) : cols;
  const Output output{fp8mm_row_major(arena_ + used_, type, stride), image_.data() + used_};
  used_ += round_up(rows * stride * fp8mm::bytes_of(type), 16) + kGap;
  CHECK(used_ <= kArenaBytes, "the test's arena is too small");
  return output;
}

void Caller::Output::expect_rounded(int row, int col, float value) const {
  if (matrix.type == FP8MM_FLOAT32) return expect(row, col, value);
  const uint32_t bits = fp8mm::to_bits(value);
  expect(row, col, static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
}

float Caller::expect_scale(const Output& scales, Rectangle x, int row) const {
  const uint8_t* values = host_.values[x.top + row];
  const float scale = std::max(*std::max_element(values, values + x.cols) / 448.0f, 0x1p-126f);
  scales.expect(row, 0, scale);
  return scale;
}

fp8mm_quantize_args Caller::draw_quantize(Rectangle x) {
  const Output q = reserve(FP8MM_E4M3, x.rows, x.cols), scales = reserve(FP8MM_FLOAT32, x.rows, 1, false);
  for (int row = 0; row < x.rows; ++row) {
    const float scale = expect_scale(scales, x, row);
    uint8_t codes[4];
    for (int value = 0; value < 4; ++value) codes[value] = fp8mm::quantize_value(value, scale, kFormat);
    for (int col = 0; col < x.cols; ++col) q.expect(row, col, codes[host_.values[x.top + row][col]]);
  }
  return {.rows = x.rows,
          .cols = x.cols,
          .x = fp8mm_row_major(device_.floats[x.top], FP8MM_FLOAT32, Inputs::kCols),
          .q = q.matrix,
          .scale = fp8mm_row_scale(scales.matrix.data, FP8MM_FLOAT32)};
}

fp8mm_sparsify_args Caller::draw_sparsify(Rectangle x) {
  const int padded_rows = round_up(x.rows, FP8MM_SPARSE_PADDING), sheets = round_up(x.cols, 128) / 128;
  const Output values = reserve(FP8MM_E4M3, x.rows, sheets * 64);
  const Output meta = reserve(FP8MM_UINT8, sheets * padded_rows, 16);
  const Output scales = reserve(FP8MM_FLOAT32, x.rows, 1, false);
  std::memset(meta.image, 0x44, sheets * padded_rows * 16);
  for (int row = 0; row < x.rows; ++row) {
    const float scale = expect_scale(scales, x, row);
    int kept = 0;
    for (int col = 0; col < x.cols; ++col) {
      if (const float value = host_.floats[x.top + row][col])
        values.expect(row, kept++, fp8mm::quantize_value(value, scale, kFormat));
    }
    while (kept < sheets * 64) values.expect(row, kept++, uint8_t{0});
    for (int col = 0; col < x.cols; col += 8) {
      const uint8_t pair = host_.meta[col / 128][x.top + row][col % 128 / 8];
      meta.expect<uint8_t>(col / 128 * padded_rows + row, col % 128 / 8,
                           col + 4 < x.cols ? pair : (pair & 0x0F) | 0x40);
    }
  }
  return {.rows = x.rows,
          .cols = x.cols,
          .x = fp8mm_row_major(device_.floats[x.top], FP8MM_FLOAT32, Inputs::kCols),
          .values = values.matrix,
          .meta = fp8mm_sparse_meta(meta.matrix.data, x.rows),
          .scale = fp8mm_row_scale(scales.matrix.data, FP8MM_FLOAT32)};
}

fp8mm_dequantize_args Caller::draw_dequantize(Rectangle q) {
  const Output x = reserve(random_.pick({FP8MM_BFLOAT16, FP8MM_FLOAT32}), q.rows, q.cols);
  for (int row = 0; row < q.rows; ++row) {
    for (int col = 0; col < q.cols; ++col)
      x.expect_rounded(row, col, host_.floats[q.top + row][col] * host_.scales[q.top + row]);
  }
  return {.rows = q.rows,
          .cols = q.cols,
          .q = fp8mm_row_major(device_.codes[q.top], FP8MM_E4M3, Inputs::kCols),
          .scale = fp8mm_row_scale(&device_.scales[q.top], FP8MM_FLOAT32),
          .x = x.matrix};
}

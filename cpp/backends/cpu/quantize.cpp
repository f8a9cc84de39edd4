// Rows go through the L1 cache as float32, a piece at a time. A computed scale takes two passes: for a row,
// the second finds its input in the cache.
#include "backends/cpu/quantize.hpp"

#include <algorithm>

#include "backends/cpu/rounding.hpp"
#include "backends/cpu/staging.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace fp8mm::cpu {
namespace {

constexpr double kNanosecondsPerElement = 0.4;
constexpr int64_t kElementsPerTask = 32 * 1024;
// The pieces of a row that stay activated between the passes.
constexpr int kKeptPieces = 4;

// Calls body(i) for each i below count, where each call handles about `elements` elements.
template <class Body>
void for_each(int64_t count, int64_t elements, int threads, Body body) {
  elements = std::max<int64_t>(elements, kStep);
  const int64_t per_task = divide_up(kElementsPerTask, elements), task_count = divide_up(count, per_task);
  Tasks tasks(task_count);
  const int useful = static_cast<int>(std::min<int64_t>(threads, task_count));
  run_on_threads(threads_for(kNanosecondsPerElement * count * elements, useful), [&] {
    for (int64_t task; tasks.take(task);) {
      for (int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i) body(i);
    }
  });
}

Range piece_of(int64_t cols, int64_t piece) {
  return {piece * kPiece, static_cast<int>(std::min<int64_t>(kPiece, cols - piece * kPiece))};
}

template <class Body>
void for_each_piece(int64_t rows, int64_t cols, int threads, Body body) {
  const int64_t pieces = divide_up(cols, kPiece);
  for_each(rows * pieces, std::min<int64_t>(cols, kPiece), threads,
           [&](int64_t i) { body(i / pieces, piece_of(cols, i % pieces)); });
}

class Quantizer {
 public:
  Quantizer(const Quantize& quantize, const RowKernels& kernels) : problem_(quantize), kernels_(kernels) {}

  void quantize_row(int64_t row) const {
    alignas(kCacheLine) float values[kKeptPieces + 1][kPiece];
    const int64_t pieces = divide_up(problem_.cols, kPiece);
    float amax = 0;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Range cols = piece_of(problem_.cols, piece);
      float* slot = values[std::min<int64_t>(piece, kKeptPieces)];
      read(row, cols, slot);
      amax = std::max(amax, kernels_.amax(slot, padded(cols)));
    }
    const float scale = write_scale(row, amax);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Range cols = piece_of(problem_.cols, piece);
      float* slot = values[std::min<int64_t>(piece, kKeptPieces)];
      if (piece >= kKeptPieces) read(row, cols, slot);
      write(slot, scale, row, cols);
    }
  }

  void write_tensor_scale(int threads) const {
    std::atomic<float> amax = 0;
    for_each_piece(problem_.rows, problem_.cols, threads, [&](int64_t row, Range cols) {
      alignas(kCacheLine) float values[kPiece];
      read(row, cols, values);
      const float found = kernels_.amax(values, padded(cols));
      for (float known = amax; found > known && !amax.compare_exchange_weak(known, found);) {
      }
    });
    run_on_threads(1, [&] { write_scale(0, amax); });  // For the floating-point mode.
  }

  void quantize_by_stored_scale(int64_t row, Range cols) const {
    alignas(kCacheLine) float values[kPiece];
    read(row, cols, values);
    const float scale = read_float(kernels_, col_of(problem_.scale.values, 0), row);
    write(values, scale, row, cols);
  }

 private:
  void read(int64_t row, Range cols, float* values) const {
    const Vector x = row_of(problem_.x, row);
    read_floats(kernels_, x, cols, values);
    if (problem_.activation == FP8MM_NO_ACTIVATION) return;
    alignas(kCacheLine) float ups[kPiece];
    if (problem_.activation == FP8MM_SWIGLU)
      read_floats(kernels_, x, {problem_.cols + cols.first, cols.count}, ups);
    kernels_.activate(problem_.activation, values, ups, padded(cols));
  }

  // Encoding is all arithmetic, so meanwhile the next row, or the next piece of a long one, comes from
  // memory.
  void write(const float* values, float scale, int64_t row, Range cols) const {
    const Matrix& x = problem_.x;
    const int64_t next =
        row * x.row_stride + cols.first + (problem_.cols > kElementsPerTask ? kPiece : x.row_stride);
    const int bytes = x.col_stride == 1 ? bytes_of(x.type) : 0;
    write_codes(kernels_, values, scale, row_of(problem_.q, row), cols,
                {reinterpret_cast<uintptr_t>(x.data) + next * bytes, bytes});
  }

  float write_scale(int64_t row, float amax) const {
    const float scale =
        scale_for(amax, problem_.amax_limit, problem_.power_of_two, format_of(problem_.q.type));
    static_cast<float*>(problem_.scale.values.data)[row * problem_.scale.values.row_stride] = scale;
    return scale;
  }

  const Quantize& problem_;
  const RowKernels& kernels_;
};

}  // namespace

void run_quantize(const Quantize& quantize, const RowKernels& kernels, int threads) {
  const Quantizer quantizer(quantize, kernels);
  if (!quantize.fixed_scale && quantize.scale.by_row()) {
    return for_each(quantize.rows, quantize.cols, threads, [&](int64_t row) { quantizer.quantize_row(row); });
  }
  if (!quantize.fixed_scale) quantizer.write_tensor_scale(threads);
  for_each_piece(quantize.rows, quantize.cols, threads,
                 [&](int64_t row, Range cols) { quantizer.quantize_by_stored_scale(row, cols); });
}

void run_dequantize(const Dequantize& dequantize, const RowKernels& kernels, int threads) {
  for_each_piece(dequantize.rows, dequantize.cols, threads, [&](int64_t row, Range cols) {
    alignas(kCacheLine) float values[kPiece];
    read_codes(kernels, row_of(dequantize.q, row), cols,
               read_float(kernels, col_of(dequantize.scale.values, 0), row), values);
    write_floats(kernels, values, row_of(dequantize.x, row), cols);
  });
}

}  // namespace fp8mm::cpu

// Rows go through the L1 cache as float32, a piece at a time. A computed scale takes two passes over its
// block, and the second finds its input in the cache. Sparsifying halves each piece as it is read.
#include <cfloat>
#include <cstring>

#include "backends/cpu/passes.hpp"
#include "backends/cpu/prepared_rows.hpp"
#include "backends/cpu/row_tasks.hpp"
#include "backends/cpu/scales.hpp"
#include "backends/cpu/sparse.hpp"

namespace fp8mm::cpu {
namespace {

// How many pieces of a block are kept between the two passes, so that they needn't be read and activated
// again.
constexpr int kKeptPieces = 4;

// Each thread works on its own copy.
class Quantizer {
 public:
  Quantizer(const Quantize& quantize, const RowKernels& kernels, const PreparedRows& x)
      : problem_(quantize), kernels_(kernels), x_(x) {
    const Scale& scale = quantize.scale;
    const bool next_row = scale.block_cols == FP8MM_WHOLE && quantize.cols <= kElementsPerTask;
    const bool next_block = scale.block_rows > 1 && scale.block_cols < kPiece && !quantize.fixed_scale;
    ahead_ = next_row ? quantize.x.row_stride : next_block ? scale.block_cols : kPiece;
  }

  void quantize_block(int64_t down, int64_t across) {
    alignas(kCacheLine) float values[kKeptPieces + 1][kPiece];
    const Range rows = rows_of(down), cols = cols_of(across);
    if (!problem_.row_map.in_use(rows.first)) return;
    const auto walk = [&](auto visit) {
      int slot = 0;
      for (int64_t row = rows.first; row < rows.end(); ++row) {
        for (int64_t col = 0; col < cols.count; col += kPiece, slot = std::min(slot + 1, kKeptPieces)) {
          visit(row, part_of(cols, col, kPiece), slot);
        }
      }
    };
    float amax = 0;
    walk([&](int64_t row, Range piece, int slot) {
      amax = std::max(amax, read_amax(row, piece, values[slot]));
    });
    const float scale = write_scale(down, across, amax);
    walk([&](int64_t row, Range piece, int slot) {
      if (slot == kKeptPieces) read(row, piece, values[slot]);
      write(values[slot], scale, row, piece);
    });
  }

  // Quantises neighbouring blocks that are one column wide together, so that x is still read along its rows.
  void quantize_columns(int64_t down, Range cols) {
    alignas(kCacheLine) float values[kPiece], scales[kPiece];
    const Range rows = rows_of(down);
    std::fill_n(scales, cols.count, 0.0f);
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      read(row, cols, values);
      for (int i = 0; i < cols.count; ++i)
        scales[i] = std::max(scales[i], is_finite(values[i]) ? std::fabs(values[i]) : 0.0f);
    }
    for (int i = 0; i < cols.count; ++i) scales[i] = write_scale(down, cols.first + i, scales[i]);
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      read(row, cols, values);
      // A quotient that overflows has to saturate, where an infinite value would give NaN.
      for (int i = 0; i < cols.count; ++i)
        values[i] = is_finite(values[i]) ? std::clamp(values[i] / scales[i], -FLT_MAX, FLT_MAX) : values[i];
      write(values, 1.0f, row, cols);
    }
  }

  void write_scale_together(int64_t down, int64_t across, int threads) const {
    std::atomic<float> amax = 0;
    for_each_piece(rows_of(down), cols_of(across), threads,
                   [&, own = *this](int64_t row, Range cols) mutable {
                     alignas(kCacheLine) float values[kPiece];
                     const float found = own.read_amax(row, cols, values);
                     for (float known = amax; found > known && !amax.compare_exchange_weak(known, found);) {
                     }
                   });
    // run_on_threads() sets the default floating-point mode.
    run_on_threads(1, [&] { write_scale(down, across, amax); });
  }

  void quantize_by_stored_scales(int64_t row, Range cols) {
    if (!problem_.row_map.in_use(row)) return;
    for_each_run(kernels_, problem_.scale, row, cols, [&](Range run, float scale) {
      alignas(kCacheLine) float values[kPiece];
      read(row, run, values);
      write(values, scale, row, run);
    });
  }

  Range rows_of(int64_t down) const {
    return nth_part(all_of(problem_.rows), down, problem_.scale.block_rows);
  }
  Range cols_of(int64_t across) const {
    return nth_part(all_of(problem_.cols), across, problem_.scale.block_cols);
  }

 private:
  // Where a piece's codes go in a row of q.
  Range codes_of(Range cols) const { return problem_.meta.type ? kept_of(cols) : cols; }

  void read(int64_t row, Range cols, float* values) {
    x_.read(problem_.row_map.source(row), cols, values);
    if (!problem_.meta.type) return;
    uint8_t nibbles[kPiece / kMetaCols * kMetaBytes];
    std::fill(values + padded(cols), values + padded_sparse(cols), 0.0f);
    kernels_.compress(values, padded_sparse(cols), nibbles);
    write_meta(nibbles, problem_.meta, row, cols);
  }

  float read_amax(int64_t row, Range cols, float* values) {
    read(row, cols, values);
    return kernels_.amax(values, padded(codes_of(cols)));
  }

  // Encoding is all arithmetic, so it prefetches the part of x that will be read next.
  void write(const float* values, float scale, int64_t row, Range cols) const {
    const Matrix& x = problem_.x;
    const int bytes = x.col_stride == 1 ? bytes_of(x.type) : 0;
    const uintptr_t next =
        reinterpret_cast<uintptr_t>(x.data) + (row * x.row_stride + cols.first + ahead_) * bytes;
    write_codes(kernels_, values, scale, row_of(problem_.q, row), codes_of(cols),
                {next, problem_.meta.type ? 2 * bytes : bytes});
  }

  float write_scale(int64_t down, int64_t across, float amax) const {
    const float scale =
        scale_for(amax, problem_.amax_limit, problem_.power_of_two, format_of(problem_.q.type));
    std::memcpy(address(row_of(problem_.scale.values, down), across), &scale, sizeof scale);
    return scale;
  }

  const Quantize& problem_;
  const RowKernels& kernels_;
  PreparedRows x_;
  int64_t ahead_;  // The distance from an element of x to the one to prefetch.
};

}  // namespace

void run_pass(const Quantize& quantize, const RowKernels& kernels, int threads) {
  if (quantize.transposed.type) {
    run_pass(quantize.first_output(), kernels, threads);
    return run_pass(quantize.second_output(), kernels, threads);
  }
  PreparedRows x(kernels, quantize.x, quantize.cols, quantize.norm, quantize.activation);
  if (quantize.gradient.type) x.differentiate(quantize.gradient);
  std::vector<float> factors;
  if (quantize.scale.block_rows > 1 && !quantize.fixed_scale)
    x.tabulate_norm(quantize.rows, threads, factors);
  Quantizer quantizer(quantize, kernels, x);
  if (quantize.meta.type) pad_meta(quantize.meta, quantize.rows, quantize.cols);
  if (!quantize.fixed_scale) {
    const int64_t down = count_blocks(quantize.rows, quantize.scale.block_rows);
    const int64_t across = count_blocks(quantize.cols, quantize.scale.block_cols);
    if (quantize.scale.block_cols == 1 && quantize.scale.block_rows > 1) {
      constexpr int kStrip = 128;
      const int64_t elements = int64_t{quantizer.rows_of(0).count} * kStrip;
      return for_each_cell(down, divide_up(across, kStrip), elements, threads,
                           [quantizer, across](int64_t row, int64_t strip) mutable {
                             quantizer.quantize_columns(row, nth_part(all_of(across), strip, kStrip));
                           });
    }
    // Each block goes to one thread, unless there are fewer blocks than threads.
    if (quantize.scale.block_rows == 1 || down * across >= threads) {
      const int64_t elements = int64_t{quantizer.rows_of(0).count} * quantizer.cols_of(0).count;
      return for_each_cell(down, across, elements, threads, [quantizer](int64_t row, int64_t col) mutable {
        quantizer.quantize_block(row, col);
      });
    }
    for (int64_t i = 0; i < down * across; ++i)
      quantizer.write_scale_together(i / across, i % across, threads);
  }
  for_each_piece(
      all_of(quantize.rows), all_of(quantize.cols), threads,
      [quantizer](int64_t row, Range cols) mutable { quantizer.quantize_by_stored_scales(row, cols); });
}

}  // namespace fp8mm::cpu

// The stages of a call other than its products. Every back end runs each of them, on any layout.
// Like a Gemm, each is plain data, and for_each_array calls visit(name, matrix) on its arrays, present or
// not.
#pragma once

#include <variant>

#include "core/problem.hpp"

namespace fp8mm {

// The rows that a pass makes, and where they come from. With both arrays absent, every row comes from the
// same row of x.
struct RowMap {
  // int32 [1, rows]: row r comes from row sources[r] of x, which is always one that x has.
  Matrix sources = {};
  // int32 or int64: of each run of `capacity` rows, only the first counts[run] are in use.
  Matrix counts = {};
  int64_t capacity = 0;

  FP8MM_HOST_DEVICE int64_t source(int64_t row) const {
    return sources.type ? load_integer(sources, 0, row) : row;
  }
  FP8MM_HOST_DEVICE bool in_use(int64_t row) const {
    return !counts.type || row % capacity < load_count(counts, row / capacity, capacity);
  }
};

// The transposed view of a matrix.
constexpr Matrix flipped(const Matrix& matrix) {
  return {matrix.data, matrix.type, matrix.col_stride, matrix.row_stride, matrix.batch_stride};
}

// A Quantize with two outputs has scales for rows, or for blocks that are this many columns wide.
inline constexpr int kTrainingBlock = 128;

// Every back end adds a norm's squares in an order that depends only on the row's length and type, because
// batch_invariant needs that.

// q = encode(norm(x) or activation(x)). rows or cols may be 0 when there are still scales to write.
struct Quantize {
  int64_t rows = 0, cols = 0;
  Matrix x = {}, q = {};
  // Unless fixed_scale, it is a float32 output, and a block that spans all rows has block_rows FP8MM_WHOLE.
  Scale scale = {};
  bool fixed_scale = false;
  bool power_of_two = false;
  fp8mm_activation activation = FP8MM_NO_ACTIVATION;
  float amax_limit = INFINITY;
  // If present, the job sparsifies: q holds the values, and scales are by row and not fixed.
  Matrix meta = {};
  Norm norm = {};
  // Set only where each scale is fixed or covers part of one row, and never with `meta`. Rows that aren't in
  // use may be skipped.
  RowMap row_map = {};
  // These three may be absent, and are as fp8mm.h says. With `transposed`, rows > 0 and cols > 0.
  Matrix transposed = {};
  Scale transposed_scale = {};
  Matrix gradient = {};

  // A back end that can't write both outputs in one pass runs these two jobs.
  constexpr Quantize first_output() const {
    Quantize job = *this;
    job.transposed = {}, job.transposed_scale = {};
    return job;
  }

  constexpr Quantize second_output() const {
    Quantize job = first_output();
    if (activation) {
      job.q = flipped(transposed);
      job.scale = {flipped(transposed_scale.values), transposed_scale.block_cols,
                   transposed_scale.block_rows};
    } else {
      job.rows = cols, job.cols = rows;
      job.x = flipped(x), job.q = transposed, job.scale = transposed_scale;
    }
    return job;
  }

  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("x", x), visit("q", q), visit("scale", scale.values), visit("meta", meta);
    visit("transposed", transposed), visit("transposed_scale", transposed_scale.values);
    visit("gradient", gradient);
    visit("norm.weight", norm.weight), visit("a_rows", row_map.sources), visit("group_sizes", row_map.counts);
  }
};

// Back ends see rows > 0 and cols > 0, here and in the passes below.
struct Dequantize {
  int64_t rows = 0, cols = 0;
  Matrix q = {}, x = {};
  Scale scale = {};
  Matrix meta = {};  // May be absent.

  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("q", q), visit("x", x), visit("scale", scale.values), visit("meta", meta);
  }
};

// y = (norm(x) or activation(x)) + residual, between float types, in float32 and rounded once. It prepares
// the input of a weight-only product, and finishes a product whose kernel doesn't. Without a norm, y may also
// be FP8, and then saturates.
struct Transform {
  int64_t rows = 0, cols = 0;  // The shape of y.
  Matrix x = {};               // If it is absent, y becomes zero.
  Matrix y = {};
  Norm norm = {};
  fp8mm_activation activation = FP8MM_NO_ACTIVATION;
  Matrix residual = {};  // May be absent, or the very same array as y.
  RowMap row_map = {};   // Rows of y that aren't in use stay as they are.
  Matrix factor = {};    // [1, 1], float32; may be absent. It multiplies an FP8 y before that is rounded.

  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("x", x), visit("out", y), visit("norm.weight", norm.weight), visit("residual", residual);
    visit("out_factor", factor), visit("a_rows", row_map.sources), visit("group_sizes", row_map.counts);
  }
};

// The row stride of a copy in scratch: whole cache lines, which GPUs read fastest.
constexpr int64_t packed_stride(int64_t bytes) { return round_up(bytes, 128); }

// Copies FP8 matrices of any layout for a kernel that can't read them where they lie. `target` is aligned
// scratch, with rows of packed_stride(cols) bytes one after the other. What lies past `cols` in them is
// unspecified.
struct Repack {
  int64_t batch = 1, rows = 0, cols = 0;
  Matrix source = {}, target = {};
  int max_sms = 0;

  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("an operand", source), visit("scratch", target);
  }
};

// Sorts the choices of a mixture of experts, (token, rank) for each rank below `top`, by expert and then in
// their own order. A choice whose id is outside [0, experts) is dropped. The three outputs are contiguous
// int32 vectors.
struct Route {
  int64_t tokens = 0, top = 0, experts = 0;
  Matrix ids = {};      // [tokens, top], int32 or int64.
  Matrix sizes = {};    // [experts + 1]: the choices of each expert, and then their total.
  Matrix sources = {};  // [tokens * top]: the token of each sorted row. It is 0 past the total.
  Matrix places = {};   // [tokens * top]: the sorted row of each choice, or -1 if that was dropped.

  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("expert_ids", ids), visit("scratch", sizes), visit("scratch", sources), visit("scratch", places);
  }
};

// y[token] = the sum over ranks, in order, of weights[token, rank] * sorted[places[token * top + rank]], plus
// the residual. Each step is one fused multiply-add in float32. A dropped choice adds nothing, whatever its
// weight. top may be 0.
struct Combine {
  int64_t tokens = 0, top = 0, cols = 0;
  Matrix sorted = {};  // [tokens * top, cols], float.
  Matrix places = {};  // From a Route.
  Matrix weights = {};
  Matrix residual = {};  // May be absent, or the very same array as y.
  Matrix y = {};

  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("scratch", sorted), visit("scratch", places), visit("expert_weights", weights);
    visit("residual", residual), visit("out", y);
  }
};

using Pass = std::variant<Quantize, Dequantize, Transform, Repack, Route, Combine>;

}  // namespace fp8mm

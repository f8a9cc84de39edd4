// A product after validation. Plain data, so kernels can take it by value.
//
//     d = activation(prepared(a) * b^T + bias) + residual
//
// A kernel sees only the features that it takes (features.hpp). The core turns the others into passes
// (passes.hpp).
#pragma once

#include "core/activations.hpp"
#include "core/matrix.hpp"

namespace fp8mm {

struct Norm {
  bool present = false;
  float eps = 0;
  Matrix weight = {};  // [1, columns]; may be absent.
};

// What a float `a` still needs before it is multiplied. Under a gated activation it has 2 * k columns.
struct Prologue {
  Norm norm = {};
  fp8mm_activation activation = FP8MM_NO_ACTIVATION;
  // The FP8 format to quantise to, in the blocks of a_scale, whose values are present if the scale is fixed.
  // With 0 the product is weight-only, and `a` is just rounded to its own type.
  fp8mm_type format = 0;
  bool power_of_two = false;
  bool sparsify = false;
  float amax_limit = INFINITY;

  constexpr bool present() const { return norm.present || activation || format; }
};

// The columns that share a scale in hidden values that a product writes as FP8: dense, and 2:4.
inline constexpr int32_t kHiddenBlock = 128, kSparseHiddenBlock = 256;

// What happens to the finished sums: see epilogue.hpp.
struct Epilogue {
  Matrix bias = {};  // [1, n].
  // If it is gated, column j of d comes from rows j and n / 2 + j of b.
  fp8mm_activation activation = FP8MM_NO_ACTIVATION;
  Matrix residual = {};  // Of d's shape, and may be the same array as d. It is absent with groups.
  // An output; may be absent. With it, d is e4m3 with these float32 scales, which are found as the quantiser
  // finds them, in blocks of 1 x kHiddenBlock.
  Scale d_scale = {};
  // An output; may be absent. With it, d is 2:4, and the blocks of d_scale are 1 x kSparseHiddenBlock.
  Matrix d_meta = {};
  // [1, 1], float32; may be absent. An FP8 d without d_scale is multiplied by this, and saturates.
  Matrix d_factor = {};
};

// Which matrix of b each row of a meets. Without `sizes`, matrix g of a batch of a meets matrix g of b.
struct Routing {
  Matrix sizes = {};  // [1, batch], int32 or int64. Read them with load_count().
  // Unless masked, a, a_scale and d are single matrices, whose rows form consecutive groups of those sizes.
  // If masked, they are batches, and only the first sizes[g] rows of matrix g of d are written.
  bool masked = false;
  // The rows of d past the last consecutive group become zero. If this is set, nothing reads those rows, so a
  // kernel may skip them. `sizes` is then int32, contiguous, and followed by its total.
  bool rest_is_unused = false;
  // int32 [1, m]; may be absent. Row r of the product takes row a_rows[r] of a and a_scale, which have
  // a_height rows.
  Matrix a_rows = {};
  int64_t a_height = 0;
};

// Back ends see m > 0 and n > 0. k may be 0, and both scales are then absent. While a kernel is only being
// chosen, no pointer is real, but each has its true low four bits.
struct Gemm {
  int64_t m = 0, n = 0, k = 0;
  int64_t batch = 1;  // The number of matrices or, with routing.sizes, of groups.
  Matrix a = {}, b = {}, d = {};
  Scale a_scale = {};  // Absent if a is float, unless the scale is fixed or the product is selective.
  Scale b_scale = {};
  Matrix a_meta = {}, b_meta = {};
  Prologue prologue = {};
  Epilogue epilogue = {};
  Routing routing = {};
  bool fast_accum = false;
  bool batch_invariant = false;
  bool constant_weights = false;
  bool selective = false;
  bool follows_pass = false;  // A pass of the same call runs just before the kernel.
  int max_sms = 0;            // 0 is all.
  void* scratch = nullptr;    // Aligned to kScratchAlignment, and as large as the kernel's estimate asked.

  constexpr bool grouped() const { return routing.sizes.type != 0 && !routing.masked; }
  constexpr bool sparse() const { return a_meta.type != 0 || b_meta.type != 0; }
  constexpr bool row_scaled() const { return a_scale.by_row() && b_scale.by_row(); }
  constexpr bool quantizes_d() const { return epilogue.d_scale.values.type != 0; }
  constexpr int64_t d_cols() const { return is_gated(epilogue.activation) ? n / 2 : n; }
  // The number of matrices in a and in d.
  constexpr int64_t a_batch() const { return grouped() ? 1 : batch; }
  // The elements that count in a row of an operand, which is 2:4 if `meta` is present.
  constexpr int64_t stored_cols(const Matrix& meta) const { return meta.type ? (k + 3) / 4 * 2 : k; }

  // Calls visit(name, matrix) for every array, present or not. Those of a batch step by their batch_stride.
  template <class Visit>
  constexpr void for_each_array(Visit&& visit) {
    visit("a", a), visit("b", b), visit("d", d);
    visit("a_scale", a_scale.values), visit("b_scale", b_scale.values);
    visit("a_meta", a_meta), visit("b_meta", b_meta), visit("norm.weight", prologue.norm.weight);
    visit("bias", epilogue.bias), visit("residual", epilogue.residual);
    visit("d_scale", epilogue.d_scale.values), visit("d_meta", epilogue.d_meta);
    visit("out_factor", epilogue.d_factor);
    visit("group_sizes", routing.sizes), visit("a_rows", routing.a_rows);
  }
};

inline constexpr size_t kScratchAlignment = 256;

}  // namespace fp8mm

// Plans a feed-forward block: two products with the hidden values between them. A mixture of experts adds a
// sort before them and a weighted sum after. The hidden values can take several forms. Each is a pair of
// ordinary problems, and the cheapest pair wins.
#include <tuple>

#include "core/errors.hpp"
#include "core/plan.hpp"

namespace fp8mm {
namespace {

enum class Form {
  kBeforeActivation,  // Floats. The second product's prologue applies the activation.
  kActivated,         // Floats. The first product's epilogue applies the activation.
  kQuantized,         // e4m3 in blocks of kHiddenBlock columns, straight from the first product.
  kSparse,            // Activated floats, which the second product's prologue makes 2:4.
  kSparseQuantized,   // 2:4 e4m3 in blocks of kSparseHiddenBlock columns, straight from the first product.
  kSelective,         // Activated floats, whose zeros the second product skips.
};

// With more rows than this, too many columns are needed even if 19 in 20 values are zero.
constexpr int64_t kMostSelectiveRows = 8;

bool allows(const FeedForward& block, Form form) {
  const Gemm& down = block.down;
  if (form == Form::kBeforeActivation) return true;
  // The cheapest form depends on m, so batch_invariant keeps to the first. With k = 0 there is nothing to
  // choose.
  if (down.batch_invariant || down.k == 0) return false;
  if (form == Form::kActivated) return true;

  const Prologue& rule = down.prologue;
  const bool is_free = !down.a_scale.values.type && !rule.power_of_two && rule.amax_limit == INFINITY;
  if (!is_free || down.b_meta.type) return false;
  if (form == Form::kQuantized) {
    return rule.format == FP8MM_E4M3 &&
           (down.a_scale.block_cols == FP8MM_WHOLE || down.a_scale.block_cols == kHiddenBlock);
  }
  if (!block.sparse_hidden || !down.row_scaled()) return false;
  if (form == Form::kSparseQuantized) return rule.format == FP8MM_E4M3;
  return form == Form::kSparse ? rule.format != 0 : down.b.row_stride == 1 && down.m <= kMostSelectiveRows;
}

struct Products {
  Gemm up, down;
  Scratch scratch;
};

Products with_hidden_values(const FeedForward& block, Form form, Scratch scratch) {
  Gemm up = block.up, down = block.down;
  (form == Form::kBeforeActivation ? down.prologue.activation : up.epilogue.activation) = block.activation;
  // The hidden values are never float16, because those of some models overflow it.
  const fp8mm_type floats = bytes_of(up.a.type) == 2 ? FP8MM_BFLOAT16 : FP8MM_FLOAT32;
  const bool is_fp8 = form == Form::kQuantized || form == Form::kSparseQuantized;
  if (form == Form::kSparseQuantized) {
    std::tie(up.d, up.epilogue.d_meta) = scratch.sparse(FP8MM_E4M3, up.m, down.k);
  } else {
    up.d = scratch.matrix(is_fp8 ? FP8MM_E4M3 : floats, up.m, up.d_cols());
  }
  down.a = up.d, down.a_meta = up.epilogue.d_meta;
  if (is_fp8) {
    const int32_t width = form == Form::kQuantized ? kHiddenBlock : kSparseHiddenBlock;
    down.a_scale = up.epilogue.d_scale = scratch.scale(up.m, down.k, width);
    if (down.k <= width) down.a_scale.block_cols = FP8MM_WHOLE;
  }
  if (is_fp8 || form == Form::kSelective) down.prologue = {};
  down.prologue.sparsify = form == Form::kSparse;
  down.selective = form == Form::kSelective;
  return {up, down, scratch};
}

// Gives both products their groups, and the routing passes their arrays.
void route_through(FeedForward& block, Scratch& scratch) {
  Route& route = *block.route;
  const int64_t choices = block.up.m;
  route.sizes = scratch.integers(route.experts + 1);
  route.sources = scratch.integers(choices);
  route.places = block.combine.places = scratch.integers(choices);
  block.up.routing = block.down.routing = {.sizes = route.sizes, .rest_is_unused = true};
  block.up.routing.a_rows = route.sources;
  block.up.routing.a_height = route.tokens;
  block.down.d = block.combine.sorted =
      scratch.matrix(working_type(block.combine.y.type), choices, block.down.n);
}

struct Way {
  Decision up, down;
  Scratch scratch;  // The scratch that stays in use across both products.
  bool accepted;
  double microseconds;
};

Way weigh_form(const Target& target, const Products& products, const std::array<Variant, 2>& forced,
               size_t scratch_bytes) {
  const size_t kept = round_up(products.scratch.bytes(), kScratchAlignment);
  Way way{{products.up, forced[0]},
          {products.down, forced[1]},
          products.scratch,
          with_alignment(kept) <= scratch_bytes,
          0};
  for (Decision* decision : {&way.up, &way.down}) {
    if (!way.accepted || products.down.m == 0 || products.down.n == 0 || decision->gemm.n == 0) continue;
    *decision = decide(target, decision->gemm, decision->forced, scratch_bytes - kept);
    way.accepted = decision->accepted();
    if (way.accepted) way.microseconds += decision->choice->estimate.microseconds;
  }
  return way;
}

std::array<Variant, 2> forced_variants(const Target& target, const char* kernel) {
  if (!kernel) return {};
  const std::string_view names = kernel;
  const size_t comma = names.find(',');
  return {forced_variant(target, names.substr(0, comma)),
          forced_variant(target, comma == names.npos ? names : names.substr(comma + 1))};
}

}  // namespace

bool add_stages(Plan& plan, const FeedForward& given, const char* kernel, size_t scratch_bytes) {
  const Target& target = *plan.target;
  const std::array<Variant, 2> forced = forced_variants(target, kernel);
  FeedForward block = given;
  Scratch scratch;
  if (block.route) route_through(block, scratch);

  std::optional<Way> best;
  for (const Form form : {Form::kBeforeActivation, Form::kActivated, Form::kQuantized, Form::kSparse,
                          Form::kSparseQuantized, Form::kSelective}) {
    if (!allows(block, form)) continue;
    const Way way = weigh_form(target, with_hidden_values(block, form, scratch), forced, scratch_bytes);
    if (!best || (way.accepted && (!best->accepted || way.microseconds < best->microseconds))) best = way;
  }
  if (!best->accepted) {
    if (scratch_bytes != kAnyScratch) return false;
    refuse(target, best->up.accepted() || block.up.n == 0 ? best->down : best->up);
  }

  if (best->down.choice) {
    plan.scratch_end = round_up(best->scratch.bytes(), kScratchAlignment);
    if (block.route) plan.stages.emplace_back(PassStage{*block.route, "sort the rows by expert"});
  }
  plan.add_product(best->up, best->scratch);
  plan.add_product(best->down, best->scratch);
  if (block.route && block.combine.tokens > 0 && block.combine.cols > 0) {
    if (block.combine.top == 0) block.combine.sorted = block.combine.places = block.combine.weights = {};
    plan.stages.emplace_back(PassStage{block.combine, "add up each row's experts"});
  }
  return true;
}

}  // namespace fp8mm

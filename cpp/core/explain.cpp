#include "core/explain.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/slow_path.hpp"

namespace fp8mm {
namespace {

// Says why kernels refuse the product, with one line for each reason, however many kernels give it.
std::string refusals(const Target& target, const Gemm& gemm) {
  struct Group {
    std::string_view reason, first_kernel;
    int others;
  };
  std::vector<Group> groups;
  for (const Kernel* kernel : target.kernels) {
    if (kernel->is_superseded_on(target.device)) continue;
    const Kernel::Description& description = kernel->description();
    // A refusal that follows from the caller's own flags isn't worth reporting.
    if (description.needs_fast_accum && (!gemm.fast_accum || gemm.batch_invariant)) continue;
    // A kernel that is made for another kind of problem isn't worth reporting either.
    const Features features = features_of(gemm) & (~kLowerable | description.takes | description.needs);
    if (refuse_features(*kernel, features)) continue;
    const Choice choice = weigh({kernel}, gemm, target.device, kAnyScratch);
    if (choice.accepted()) continue;
    const std::string_view reason = choice.estimate.refusal;
    const auto group = std::ranges::find(groups, reason, &Group::reason);
    if (group == groups.end()) {
      groups.push_back({reason, description.name, 0});
    } else {
      ++group->others;
    }
  }
  std::string text;
  for (const Group& group : groups) {
    text += concat("\n", group.first_kernel, group.others ? concat(" and ", group.others, " more") : "",
                   " can't take it, because ", group.reason, ".");
  }
  return text;
}

// Whether the device has specialised kernels and none of them takes the product. A selective call never
// counts as slow, because it has no faster form.
bool is_slow_path(const Target& target, const Gemm& gemm) {
  std::vector<const Kernel*> specialised;
  std::ranges::copy_if(target.kernels, std::back_inserter(specialised),
                       [](const Kernel* kernel) { return !kernel->description().general; });
  return !gemm.selective && !specialised.empty() && !choose(specialised, gemm, target.device, kAnyScratch);
}

std::string describe_kind(const Gemm& gemm) {
  std::string traits;
  const Features features = features_of(gemm);
  if (gemm.routing.sizes.type) {
    append_item(traits, concat(gemm.batch, gemm.routing.masked ? " masked groups" : " groups"));
  } else if (gemm.batch > 1) {
    append_item(traits, concat("a batch of ", gemm.batch));
  }
  if (!gemm.row_scaled()) append_item(traits, "block scales");
  if (features & (kSparseA | kSparseB)) append_item(traits, features & kSparseA ? "2:4 a" : "2:4 b");
  if (features & kWeightOnly) append_item(traits, "weight-only");
  if (gemm.epilogue.activation) append_item(traits, kActivationNames[gemm.epilogue.activation]);
  if (features & kResidual) append_item(traits, "a residual");
  if (is_fp8(gemm.d.type)) append_item(traits, features & kSparseResult ? "a 2:4 result" : "an FP8 result");
  if (gemm.selective) append_item(traits, "selective");
  return traits.empty() ? "" : concat(" (", traits, ")");
}

std::string gain_from_fast_accum(const Target& target, Gemm gemm, const Choice& choice) {
  if (gemm.fast_accum || gemm.batch_invariant) return "";
  gemm.fast_accum = true;
  const auto fast = choose(target.kernels, gemm, target.device, kAnyScratch);
  if (!fast || !fast->kernel->description().needs_fast_accum) return "";
  if (fast->estimate.microseconds >= choice.estimate.microseconds) return "";
  return concat("\nWith fast_accum, ", fast->name(), " would take an estimated ", fast->estimate.microseconds,
                " us.");
}

std::string explain_product(const Target& target, const Decision& decision) {
  const Gemm& gemm = decision.gemm;
  const std::string call =
      concat("\n", gemm.m, "x", gemm.n, "x", gemm.k, describe_kind(gemm), " on ", target.label);
  if (!decision.choice) return concat(call, " is empty, so no kernel runs.");
  const Choice& choice = *decision.choice;
  const char* chooser = decision.forced.kernel ? "forced by the call"
                        : choice.tuned         ? "chosen by the tuning file (FP8MM_TUNING)"
                                               : "chosen by the cost model";
  std::string text = concat(call, ": ", chooser, ", an estimated ", choice.estimate.microseconds, " us.");
  if (choice.estimate.advice) text += concat("\nNote: ", choice.estimate.advice, ".");
  if (decision.forced.kernel) return text;
  // Refusals are listed only if a general kernel won. If a specialised one did, they would only say that the
  // others were made for other shapes.
  if (choice.kernel->description().general) {
    text += refusals(target, gemm);
    if (is_slow_path(target, gemm)) text += kSlowPathLine;
  }
  return text + gain_from_fast_accum(target, gemm, choice);
}

// An empty product has no kernel, but the first line still has to be a value for `kernel`.
std::string kernel_name(const Target& target, const Decision& decision) {
  if (decision.choice) return decision.choice->name();
  if (target.kernels.empty()) fail_unsupported(target.label, " has no kernels; use another device");
  return (decision.forced.kernel ? decision.forced.kernel : target.kernels.front())->description().name;
}

std::string list_launches(const Plan& plan) {
  const auto times = [](int64_t repeats) { return repeats > 1 ? concat(" (", repeats, " times)") : ""; };
  std::string text = "\nLaunches:";
  for (const Stage& stage : plan.stages) {
    if (const auto* pass = std::get_if<PassStage>(&stage)) {
      text += concat("\n  ", pass->purpose, times(pass->repeats));
    } else {
      const auto& [product, choice, launcher] = std::get<ProductStage>(stage);
      text += "\n  ";
      for (const PassStage& copy : product.copies) text += concat(copy.purpose, ", and ");
      text += concat("multiply with ", choice.name(), times(product.repeats));
    }
  }
  return text;
}

}  // namespace

std::string explain(const Plan& plan) {
  std::string names, text;
  for (const Decision& decision : plan.decisions) {
    names += concat(names.empty() ? "" : ",", kernel_name(*plan.target, decision));
    text += explain_product(*plan.target, decision);
  }
  if (plan.scratch_bytes()) text += concat("\nIt needs ", plan.scratch_bytes(), " bytes of scratch.");
  const bool has_slices = std::ranges::any_of(plan.decisions, [](const Decision& decision) {
    return decision.choice && decision.choice->slice_rows;
  });
  return concat(names, text, plan.stages.size() > 1 || has_slices ? list_launches(plan) : "");
}

}  // namespace fp8mm

#include "core/choice.hpp"

#include <algorithm>
#include <tuple>

namespace fp8mm {
namespace {

// The reasons complete "it can't, because ...".
struct Reasons {
  Feature feature;
  const char *not_taken, *needed;
};

constexpr Reasons kReasons[] = {
    {kSelective, "it doesn't skip columns, and the call is selective", "it takes only selective calls"},
    {kWeightOnly, "it multiplies only FP8 inputs", "it is for weight-only products"},
    {kSparseA, "it doesn't take a 2:4 a", "it is for a 2:4 a"},
    {kSparseB, "it doesn't take a 2:4 b", "it is for a 2:4 b"},
    {kBlockScales, "it is for row or tensor scales", "it is for block scales"},
    {kBatch, "it is for a single product", "it is for batches"},
    {kGroups, "it doesn't take groups", "it is for groups"},
    {kFp8Result, "it doesn't write FP8", "it writes only FP8"},
    {kSparseResult, "it doesn't write 2:4", "it writes only 2:4"},
    {kPrologue, "it doesn't prepare its input", "it is for inputs that it prepares itself"},
    {kActivation, "it doesn't fuse an activation", "it is for products with an activation"},
    {kGate, "it doesn't fuse a gate", "it is for gated products"},
    {kResidual, "it doesn't fuse a residual", "it is for products with a residual"},
    {kSaturation, "it doesn't round its result to FP8", "it is for FP8 results"},
    {kMaskedGroups, "it doesn't take masked groups", "it is for masked groups"},
    {kGatheredRows, "it doesn't gather rows", "it is for gathered rows"}};

// The choice with the lowest rank wins. Kernels of two families, or with and without a pass, may round
// differently. So with batch_invariant those traits count before the time, which depends on m.
auto rank(const Choice& choice, const Gemm& gemm) {
  return std::tuple(gemm.batch_invariant && choice.kernel->description().general,
                    gemm.batch_invariant && choice.kernel->description().second_choice,
                    gemm.batch_invariant ? choice.unfused & kFinishing : 0, choice.estimate.microseconds);
}

// Among refusals, the one that is easiest to lift is the most useful.
bool is_better(const Choice& choice, const Choice& other, const Gemm& gemm) {
  if (choice.accepted() != other.accepted()) return choice.accepted();
  if (choice.accepted()) return rank(choice, gemm) < rank(other, gemm);
  return choice.lacks_scratch && (!other.lacks_scratch || choice.scratch_bytes() < other.scratch_bytes());
}

// The time of all the product's launches, and the scratch of one.
Estimate estimate_launches(const Product& product, const Kernel& kernel, const Device& device, int schedule) {
  Estimate estimate = kernel.estimate(product.gemm, device, schedule);
  for (const PassStage& copy : product.copies) estimate.microseconds += copy.microseconds(device);
  estimate.microseconds *= product.repeats;
  return estimate;
}

Estimate estimate_products(const Lowered& lowered, const Kernel& kernel, const Device& device, int schedule) {
  Estimate estimate = estimate_launches(lowered.product, kernel, device, schedule);
  if (estimate.refusal || !lowered.last_slice) return estimate;
  const Estimate last = estimate_launches(*lowered.last_slice, kernel, device, schedule);
  estimate.refusal = last.refusal;
  estimate.microseconds += last.microseconds;
  estimate.scratch_bytes = std::max(estimate.scratch_bytes, last.scratch_bytes);
  return estimate;
}

Choice weigh_sliced(Variant variant, const Gemm& gemm, Features fused, int64_t slice_rows,
                    const Device& device, size_t scratch_bytes) {
  const Kernel& kernel = *variant.kernel;
  Scratch scratch;
  const Lowered lowered = lower(gemm, kernel, fused, slice_rows, scratch);
  const Features kept = features_of(lowered.product.gemm);
  const int first = std::max(variant.schedule, 0);
  if (const char* refusal = refuse_features(kernel, kept)) return {&kernel, first, {refusal}};

  double passes_us = 0;
  for (const auto* stages : {&lowered.before, &lowered.after}) {
    for (const PassStage& stage : *stages) passes_us += stage.microseconds(device);
  }
  const auto weigh_schedule = [&](int schedule) {
    Choice choice{&kernel,
                  schedule,
                  estimate_products(lowered, kernel, device, schedule),
                  fused,
                  features_of(gemm) & ~kept,
                  slice_rows};
    Estimate& estimate = choice.estimate;
    estimate.microseconds += passes_us;
    estimate.scratch_bytes +=
        estimate.scratch_bytes ? round_up(scratch.bytes(), kScratchAlignment) : scratch.bytes();
    choice.lacks_scratch = choice.accepted() && choice.scratch_bytes() > scratch_bytes;
    if (choice.lacks_scratch) estimate.refusal = "it needs more scratch";
    return choice;
  };
  Choice best = weigh_schedule(first);
  if (variant.schedule != kAnySchedule) return best;
  for (int schedule = 1; schedule < std::ssize(kernel.description().schedules); ++schedule) {
    const Choice choice = weigh_schedule(schedule);
    if (is_better(choice, best, gemm)) best = choice;
  }
  return best;
}

Choice weigh_lowered(Variant variant, const Gemm& gemm, Features fused, const Device& device,
                     size_t scratch_bytes) {
  std::optional<Choice> best;
  for (const int64_t rows : slice_heights(gemm, *variant.kernel, device)) {
    const Choice choice = weigh_sliced(variant, gemm, fused, rows, device, scratch_bytes);
    if (!best || is_better(choice, *best, gemm)) best = choice;
  }
  return *best;
}

}  // namespace

std::string Choice::name() const {
  const Kernel::Description& description = kernel->description();
  return description.schedules.empty() ? description.name
                                       : description.name + "/" + description.schedules[schedule];
}

std::optional<Variant> find_variant(Kernels kernels, std::string_view name) {
  const size_t slash = name.find('/');
  for (const Kernel* kernel : kernels) {
    if (kernel->description().name != name.substr(0, slash)) continue;
    if (slash == name.npos) return Variant{kernel};
    const auto& schedules = kernel->description().schedules;
    const auto found = std::ranges::find(schedules, name.substr(slash + 1));
    if (found != schedules.end()) return Variant{kernel, static_cast<int>(found - schedules.begin())};
  }
  return std::nullopt;
}

const char* refuse_features(const Kernel& kernel, Features features) {
  const Features needs = kernel.description().needs, takes = kernel.description().takes | needs;
  for (const Reasons& reasons : kReasons) {
    if (features & ~takes & reasons.feature) return reasons.not_taken;
    if (needs & ~features & reasons.feature) return reasons.needed;
  }
  return nullptr;
}

Choice weigh(Variant variant, const Gemm& gemm, const Device& device, size_t scratch_bytes) {
  const Kernel::Description& description = variant.kernel->description();
  if (description.needs_fast_accum && (!gemm.fast_accum || gemm.batch_invariant)) {
    return {variant.kernel,
            std::max(variant.schedule, 0),
            {gemm.fast_accum ? "batch_invariant rules out fast accumulation" : "it needs fast_accum"}};
  }
  // With batch_invariant the prologue is always a pass, as a kernel's own norm may add in another order than
  // the quantiser's.
  const Features fusable = features_of(gemm) & kLowerable & (description.takes | description.needs) &
                           ~(gemm.batch_invariant ? Features{kPrologue} : 0);
  Choice best = weigh_lowered(variant, gemm, fusable, device, scratch_bytes);
  // Preparing or gathering the input in the kernel isn't always faster than a pass. Fusing any other feature
  // is, so those are dropped only if the kernel refuses.
  Features fused = fusable;
  for (const Features dropped : {Features{kPrologue}, Features{kGatheredRows}, kLowerable}) {
    if (!(fused & dropped) || (dropped == kLowerable && best.accepted())) continue;
    fused &= ~dropped;
    const Choice choice = weigh_lowered(variant, gemm, fused, device, scratch_bytes);
    if (is_better(choice, best, gemm)) best = choice;
  }
  return best;
}

std::optional<Choice> choose(Kernels kernels, const Gemm& gemm, const Device& device, size_t scratch_bytes) {
  std::optional<Choice> best;
  for (const Kernel* kernel : kernels) {
    if (kernel->is_superseded_on(device)) continue;
    const Choice choice = weigh({kernel}, gemm, device, scratch_bytes);
    if (choice.accepted() && (!best || is_better(choice, *best, gemm))) best = choice;
  }
  return best;
}

}  // namespace fp8mm

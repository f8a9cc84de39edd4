#include "core/decision.hpp"

#include "core/errors.hpp"
#include "core/tuning.hpp"

namespace fp8mm {
namespace {

[[noreturn]] void refuse_name(const Target& target, std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('/'));
  std::string list;
  if (const auto variant = find_variant(target.kernels, stem)) {
    for (const std::string& schedule : variant->kernel->description().schedules) append_item(list, schedule);
    fail_invalid("kernel is '", name, "', but ", stem, " has no such schedule; use its name alone",
                 list.empty() ? "" : ", or one of these schedules: ", list);
  }
  for (const Kernel* kernel : target.kernels) append_item(list, kernel->description().name);
  if (find_variant(target.backend->kernels(), stem)) {
    fail_unsupported("kernel '", name, "' doesn't run on ", target.label, " (", target.device.architecture,
                     "); use one of: ", list);
  }
  fail_invalid("kernel is '", name, "', but ", target.label, " has no such kernel; use one of: ", list);
}

}  // namespace

Variant forced_variant(const Target& target, std::optional<std::string_view> name) {
  if (!name) return {};
  const auto variant = find_variant(target.kernels, *name);
  if (!variant) refuse_name(target, *name);
  return *variant;
}

Decision decide(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes) {
  if (forced.kernel) return {gemm, forced, weigh(forced, gemm, target.device, scratch_bytes)};
  if (const auto choice = tuned_choice(target, gemm, scratch_bytes)) return {gemm, forced, choice};
  return {gemm, forced, choose(target.kernels, gemm, target.device, scratch_bytes)};
}

void refuse(const Target& target, const Decision& decision) {
  if (!decision.choice) {
    fail_unsupported("no kernel takes this call on ", target.label, " (", target.device.name, ", ",
                     target.device.architecture, "); use another device");
  }
  const Choice& choice = *decision.choice;
  fail_unsupported(
      "kernel '",
      decision.forced.schedule == kAnySchedule ? choice.kernel->description().name : choice.name(),
      "' can't take this call, because ", choice.estimate.refusal,
      "; leave kernel unset to get one that can");
}

}  // namespace fp8mm

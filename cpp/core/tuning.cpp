#include "core/tuning.hpp"

#include <cstdlib>

#include "core/errors.hpp"
#include "core/lazy.hpp"
#include "core/tuning_file.hpp"

namespace fp8mm {
namespace {

// The file is read once, so that equal calls give equal bits for as long as the process lives.
constinit Lazy<std::optional<TuningFile>> tuning;

std::optional<TuningFile> read_named_file() {
  const char* path = std::getenv("FP8MM_TUNING");
  if (!path || !*path) return std::nullopt;
  return read_tuning_file(path);
}

void check_device(const TuningFile& file, const Target& target) {
  if (file.device_name == target.device.name && file.units == target.device.units) return;
  const char* units = target.backend_id == FP8MM_CPU ? " threads" : " multiprocessors";
  fail_invalid("FP8MM_TUNING names ", file.path, ", which is for another device: ", file.device_name,
               " with ", file.units, units, ", while ", target.label, " is ", target.device.name, " with ",
               target.device.units, "; run `fp8mm tune` on this device, or unset FP8MM_TUNING");
}

}  // namespace

std::optional<Choice> tuned_choice(const Target& target, const Gemm& gemm, size_t scratch_bytes) {
  // An entry was measured on a single pair of dense, row-scaled matrices.
  if (features_of(gemm) & ~kPrologue) return std::nullopt;
  // An entry holds for one m only, and was measured on the whole device.
  if (gemm.batch_invariant || gemm.max_sms != 0) return std::nullopt;
  const std::optional<TuningFile>& file = tuning.get(read_named_file);
  if (!file || file->backend != target.backend_id) return std::nullopt;
  check_device(*file, target);

  const fp8mm_type a_format = gemm.prologue.format ? gemm.prologue.format : gemm.a.type;
  const auto entry = file->entries.find({gemm.m, gemm.n, gemm.k, a_format, gemm.b.type, gemm.fast_accum});
  if (entry == file->entries.end()) return std::nullopt;
  const auto variant = find_variant(target.kernels, entry->second.kernel);
  if (!variant) return std::nullopt;
  Choice choice = weigh(*variant, gemm, target.device, scratch_bytes);
  choice.tuned = true;
  return choice.accepted() ? std::optional(choice) : std::nullopt;
}

}  // namespace fp8mm

#include "core/plan.hpp"

#include <bit>
#include <unordered_map>

#include "core/errors.hpp"
#include "core/lazy.hpp"
#include "core/tuning.hpp"

namespace fp8mm {
namespace {

constexpr size_t kCallWords = 12, kArrays = 9;

// All that a choice may depend on: the call, and then three strides for each of its arrays.
using Key = std::array<int64_t, kCallWords + 3 * kArrays>;

Key key_of(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes) {
  const auto address = [](const void* pointer) { return reinterpret_cast<int64_t>(pointer); };
  const auto pair = [](int32_t high, uint32_t low) { return static_cast<int64_t>(high) << 32 | low; };
  const auto nibbles = [](auto... fields) {
    static_assert(sizeof...(fields) < 16);
    int64_t packed = 0;
    ((packed = packed << 4 | (static_cast<int64_t>(fields) & 15)), ...);
    return packed;
  };
  const std::array<const Matrix*, kArrays> arrays = {
      &gemm.a,    &gemm.b,           &gemm.d,      &gemm.a_scale.values, &gemm.b_scale.values,
      &gemm.bias, &gemm.group_sizes, &gemm.a_meta, &gemm.b_meta};
  int64_t types = 0;
  for (const Matrix* array : arrays) types = types << 4 | array->type;
  Key key = {address(&target),
             address(forced.kernel),
             pair(gemm.max_sms, forced.schedule),
             static_cast<int64_t>(scratch_bytes),
             gemm.m,
             gemm.n,
             gemm.k,
             gemm.batch,
             pair(gemm.a_scale.block_rows, gemm.a_scale.block_cols),
             pair(gemm.b_scale.block_rows, gemm.b_scale.block_cols),
             types,
             nibbles(address(gemm.a.data), address(gemm.b.data), address(gemm.d.data),
                     address(gemm.a_meta.data), address(gemm.b_meta.data), gemm.fast_accum,
                     gemm.batch_invariant, gemm.constant_weights, gemm.selective)};
  int64_t* word = key.data() + kCallWords;
  for (const Matrix* array : arrays) {
    *word++ = array->row_stride, *word++ = array->col_stride, *word++ = array->batch_stride;
  }
  return key;
}

struct KeyHash {
  size_t operator()(const Key& key) const {
    // The table has a prime number of buckets, so this mixes enough.
    constexpr size_t kMultiplier = 1000003;
    size_t hash = 0;
    // Three words at a time, to shorten the chain of multiplications.
    static_assert(kCallWords % 3 == 0);
    for (size_t i = 0; i < key.size(); i += 3) {
      hash = hash * kMultiplier +
             (key[i] ^ std::rotl<size_t>(key[i + 1], 21) ^ std::rotl<size_t>(key[i + 2], 42));
    }
    return hash;
  }
};

using Plans = std::unordered_map<Key, Choice, KeyHash>;

// Under two megabytes. A thread that meets more problems than this starts afresh.
constexpr size_t kMaxPlans = 4096;

Choice force(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes) {
  const Choice choice = weigh(forced, gemm, target.device, scratch_bytes);
  if (choice.accepted()) return choice;
  const std::string name =
      forced.schedule == kAnySchedule ? forced.kernel->description().name : choice.name();
  if (choice.lacks_scratch) {
    fail_unsupported("kernel '", name, "' needs ", choice.scratch_bytes(),
                     " bytes of scratch, but scratch_bytes is ", scratch_bytes,
                     "; give what fp8mm_gemm_scratch_bytes says, or leave kernel unset");
  }
  fail_unsupported("kernel '", name, "' can't take this call, because ", choice.estimate.refusal,
                   "; leave kernel unset to get one that can");
}

Choice decide(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes) {
  if (forced.kernel) return force(target, gemm, forced, scratch_bytes);
  if (const auto choice = tuned_choice(target, gemm, scratch_bytes)) return *choice;
  if (const auto choice = choose(target.kernels, gemm, target.device, scratch_bytes)) return *choice;
  fail_unsupported("no kernel takes this call on ", target.label, " (", target.device.name, ", ",
                   target.device.architecture, "); use another device");
}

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

Variant forced_variant(const Target& target, const char* name) {
  if (!name) return {};
  const auto variant = find_variant(target.kernels, name);
  if (!variant) refuse_name(target, name);
  return *variant;
}

Choice plan(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes) {
  Plans& plans = per_thread<Plans>();
  const Key key = key_of(target, gemm, forced, scratch_bytes);
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  const Choice choice = decide(target, gemm, forced, scratch_bytes);
  if (plans.size() == kMaxPlans) plans.clear();
  plans.emplace(key, choice);
  return choice;
}

}  // namespace fp8mm

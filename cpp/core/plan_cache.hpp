// Each thread remembers its plans. The key is the call's own struct without its addresses, so a call that
// differs in any way that a plan could depend on gets another one, and a call that was seen before is not
// validated again.
#pragma once

#include <array>
#include <bit>
#include <unordered_map>

#include "core/errors.hpp"
#include "core/lazy.hpp"
#include "core/plan.hpp"

namespace fp8mm {

// The arrays of each struct.
inline auto arrays_of(fp8mm_quantize_args& args) {
  return std::array{&args.x,           &args.q,          &args.scale.values,
                    &args.norm.weight, &args.transposed, &args.transposed_scale.values,
                    &args.gradient};
}
inline auto arrays_of(fp8mm_sparsify_args& args) {
  return std::array{&args.x, &args.values, &args.meta, &args.scale.values, &args.norm.weight};
}
inline auto arrays_of(fp8mm_dequantize_args& args) {
  return std::array{&args.q, &args.scale.values, &args.x, &args.meta};
}

#define FP8MM_ARRAYS_OF(weight) \
  &weight.values, &weight.scale.values, &weight.bias, &weight.meta, &weight.input_scale
inline auto arrays_of(fp8mm_linear_args& args) {
  return std::array{&args.x,         &args.x_scale.values, &args.x_meta,      FP8MM_ARRAYS_OF(args.w),
                    &args.out,       &args.residual,       &args.norm.weight, &args.group_sizes,
                    &args.out_factor};
}
inline auto arrays_of(fp8mm_feed_forward_args& args) {
  return std::array{&args.x,          FP8MM_ARRAYS_OF(args.up), FP8MM_ARRAYS_OF(args.down),
                    &args.out,        &args.residual,           &args.norm.weight,
                    &args.expert_ids, &args.expert_weights};
}
#undef FP8MM_ARRAYS_OF

template <class Args>
concept HasProduct = requires(Args args) { args.kernel; };

// Whether `out` may be the same array as x. That includes a query in which both pointers are null.
template <class Args>
bool is_in_place(const Args& args, Function function) {
  if constexpr (std::is_same_v<Args, fp8mm_linear_args>) {
    return function == Function::kLinear && args.x.data == args.out.data && args.x.type == args.out.type &&
           args.k * (1.0 + is_gated(args.activation)) == args.n / (1 + is_gated(args.output_activation));
  }
  return false;
}

template <class Args>
std::shared_ptr<const Plan> make_plan(const Args& args, Function function, size_t scratch_bytes) {
  Plan plan{Operands(&args, args.device)};
  if constexpr (HasProduct<Args>) {
    const auto problem = [&] {
      if constexpr (std::is_same_v<Args, fp8mm_linear_args>) {
        return validate(args, function, is_in_place(args, function), plan.operands);
      } else {
        return validate(args, function, plan.operands);
      }
    }();
    plan.target = &find_target(args.device);
    if (!add_stages(plan, problem, args.kernel, scratch_bytes)) {
      fail_unsupported(args.kernel ? concat("kernel '", args.kernel, "'") : "the call", " needs ",
                       make_plan(args, function, kAnyScratch)->scratch_bytes(),
                       " bytes of scratch, but scratch_bytes is ", scratch_bytes, "; give that much",
                       args.kernel ? ", or leave kernel unset" : "");
    }
  } else {
    const std::optional<Pass> pass = validate(args, plan.operands);
    plan.target = &find_target(args.device);
    if (pass) plan.stages.emplace_back(PassStage{*pass, ""});
  }
  return std::make_shared<const Plan>(std::move(plan));
}

template <class Args>
class PlanCache {
 public:
  const std::shared_ptr<const Plan>& find(const Args& args, Function function, size_t scratch_bytes) {
    static_assert(std::tuple_size_v<decltype(arrays_of(std::declval<Args&>()))> <= kMaxOperands);
    std::string_view kernel;
    if constexpr (HasProduct<Args>) kernel = args.kernel ? args.kernel : "";
    const Key key = key_of(args, function, scratch_bytes);
    if (const auto found = entries_.find(key); found != entries_.end() && found->second.kernel == kernel) {
      return found->second.plan;
    }
    Entry entry{make_plan(args, function, scratch_bytes), std::string(kernel)};
    if (entries_.size() == kMaxPlans) entries_.clear();
    return entries_.insert_or_assign(key, std::move(entry)).first->second.plan;
  }

 private:
  // This many plans take a few megabytes at most. A thread that needs more empties its cache and starts
  // afresh.
  static constexpr size_t kMaxPlans = 1024;

  // The key is the struct's raw bytes, which is safe because none of the structs has padding.
  using Key = std::array<uint64_t, sizeof(Args) / sizeof(uint64_t)>;

  struct Hash {
    size_t operator()(const Key& key) const {
      // The hash only rotates and adds, because the rotations can run in parallel. That mixes enough, as the
      // table has a prime number of buckets.
      constexpr int kStep = 7;
      size_t hash = 0;
#pragma GCC unroll 128
      for (size_t i = 0; i < key.size(); ++i) hash += std::rotl(key[i], static_cast<int>(i * kStep));
      return hash;
    }
  };

  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::string kernel;  // The forced kernel's name, of which the key has only a hash.
  };

  static Key key_of(const Args& given, Function function, size_t scratch_bytes) {
    Args args = given;
    args.struct_size = 2 * static_cast<size_t>(function) + is_in_place(args, function);
    args.stream = nullptr;
    // An array without a type is absent only if its pointer is null, so such a pointer stays whole in the
    // key.
    for (fp8mm_matrix* array : arrays_of(args)) {
      if (array->type)
        array->data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(array->data) & kAlignmentBits);
    }
    if constexpr (HasProduct<Args>) {
      args.scratch = nullptr;
      args.scratch_bytes = scratch_bytes;
      if (args.kernel)
        args.kernel = reinterpret_cast<const char*>(std::hash<std::string_view>()(args.kernel) | 1);
    }
    return std::bit_cast<Key>(args);
  }

  std::unordered_map<Key, Entry, Hash> entries_;
};

// The fastest plan that fits in `scratch_bytes`. The reference lasts until the thread's next call.
template <class Args>
const std::shared_ptr<const Plan>& cached_plan(const Args& args, Function function, size_t scratch_bytes) {
  return per_thread<PlanCache<Args>>().find(args, function, scratch_bytes);
}

}  // namespace fp8mm

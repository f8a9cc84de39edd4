// The functions of fp8mm.h: find the plan for a call, and run it on the call's pointers.
#include <new>

#include "backends/cpu/thread_pool.hpp"
#include "core/devices.hpp"
#include "core/errors.hpp"
#include "core/explain.hpp"
#include "core/lazy.hpp"
#include "core/plan_cache.hpp"
#include "core/struct_size.hpp"

using namespace fp8mm;

namespace {

// The error's kind is kept apart from its text, because reporting a lack of memory must not allocate.
thread_local enum { kNoError, kMessage, kNoMemory } latest_error = kNoError;

struct Texts {
  ~Texts() { latest_error = kNoError; }

  std::string error, explanation;
};

fp8mm_status report_current_exception() noexcept {
  try {
    Status status;
    try {
      throw;
    } catch (Status& thrown) {
      status = std::move(thrown);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      status = {FP8MM_DEVICE_ERROR, concat("the back end failed: ", error.what())};
    } catch (...) {
      status = {FP8MM_DEVICE_ERROR, "the back end failed without a reason"};
    }
    per_thread<Texts>().error = std::move(status.message);
    latest_error = kMessage;
    return status.code;
  } catch (const std::bad_alloc&) {
    latest_error = kNoMemory;
    return FP8MM_OUT_OF_MEMORY;
  }
}

template <class Call>
fp8mm_status guarded(Call call) noexcept {
  try {
    call();
    return FP8MM_OK;
  } catch (...) {
    return report_current_exception();
  }
}

void check_result(const char* name, const void* pointer) {
  if (!pointer) fail_invalid(name, " is NULL; pass the address that should get the result");
}

template <class Args>
void launch(const Args& args, Function function = Function::kOnlyOne) {
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
  if constexpr (requires { args.scratch; }) scratch = args.scratch, scratch_bytes = args.scratch_bytes;
  // This copy keeps the plan alive: while an engine's thread pool waits, it may make other calls on this
  // thread, and those can evict the plan from the cache.
  std::shared_ptr<const Plan> plan = cached_plan(args, function, kAnyScratch);
  const Addresses addresses = plan->operands.bind(&args, scratch, scratch_bytes);
  if (plan->scratch_bytes() > scratch_bytes) plan = cached_plan(args, function, scratch_bytes);
  plan->run(addresses, args.stream);
}

// The struct that the planner takes for a product's arguments.
fp8mm_linear_args read_product(const fp8mm_gemm_args* args) { return as_linear(read_args(args)); }
template <class Args>
Args read_product(const Args* args) {
  return read_args(args);
}

template <class Args>
fp8mm_status query_scratch(const Args* args, Function function, size_t* bytes) {
  return guarded([&] {
    check_result("bytes", bytes);
    *bytes = cached_plan(read_product(args), function, kAnyScratch)->scratch_bytes();
  });
}

template <class Args>
fp8mm_status query_text(const Args* args, Function function, const char** text) {
  return guarded([&] {
    check_result("text", text);
    const Plan& plan = *cached_plan(read_product(args), function, kAnyScratch);
    *text = (per_thread<Texts>().explanation = explain(plan)).c_str();
  });
}

}  // namespace

const char* fp8mm_last_error(void) {
  if (latest_error == kNoMemory) return "the host ran out of memory; free some and call again";
  return latest_error == kMessage ? per_thread<Texts>().error.c_str() : "";
}

const char* fp8mm_version(void) { return FP8MM_VERSION; }

fp8mm_status fp8mm_device_count(fp8mm_backend backend, int32_t* count) {
  return guarded([&] {
    check_result("count", count);
    *count = 0;
    *count = count_devices(backend);
  });
}

fp8mm_status fp8mm_get_device_info(fp8mm_device device, fp8mm_device_info* info) {
  return guarded([&] {
    const Target& target = find_target(device);
    write_info(info,
               {0, target.device.name.c_str(), target.device.architecture.c_str(), target.device.cache_bytes,
                target.device.units, static_cast<int32_t>(target.kernels.size())});
  });
}

fp8mm_status fp8mm_get_kernel_info(fp8mm_device device, int32_t index, fp8mm_kernel_info* info) {
  return guarded([&] {
    const Target& target = find_target(device);
    if (index < 0 || index >= std::ssize(target.kernels)) {
      fail_invalid("index is ", index, ", but must be from 0 to below ", target.kernels.size(),
                   ", the kernel_count of ", target.label);
    }
    const Kernel::Description& kernel = target.kernels[index]->description();
    write_info(info, {0, kernel.name.c_str(), target.schedule_lists[index].c_str(), kernel.tile_m,
                      kernel.tile_n, kernel.tile_k, kernel.needs_fast_accum});
  });
}

fp8mm_status fp8mm_preload(fp8mm_device device) {
  return guarded([&] {
    const Target& target = find_target(device);
    require(target.backend->preload(target.device));
  });
}

fp8mm_status fp8mm_use_thread_pool(const fp8mm_thread_pool* given) {
  return guarded([&] {
    if (!given) return cpu::use_callers_pool(nullptr);
    const fp8mm_thread_pool pool = read_args(given, "pool");
    if (!pool.run) fail_invalid("pool->run is NULL; pass the function that runs tasks on your threads");
    if (pool.threads < 1) fail_invalid("pool->threads is ", pool.threads, ", but must be at least 1");
    check_reserved("pool", pool.reserved);
    cpu::use_callers_pool(&pool);
  });
}

fp8mm_status fp8mm_gemm(const fp8mm_gemm_args* given) {
  return guarded([&] {
    fp8mm_linear_args args = read_product(given);
    if (!args.w.bias.data) args.w.bias = {};
    launch(args, Function::kGemm);
  });
}

fp8mm_status fp8mm_gemm_scratch_bytes(const fp8mm_gemm_args* args, size_t* bytes) {
  return query_scratch(args, Function::kGemm, bytes);
}

fp8mm_status fp8mm_gemm_explain(const fp8mm_gemm_args* args, const char** text) {
  return query_text(args, Function::kGemm, text);
}

fp8mm_status fp8mm_linear(const fp8mm_linear_args* args) {
  return guarded([&] { launch(read_args(args), Function::kLinear); });
}

fp8mm_status fp8mm_linear_scratch_bytes(const fp8mm_linear_args* args, size_t* bytes) {
  return query_scratch(args, Function::kLinear, bytes);
}

fp8mm_status fp8mm_linear_explain(const fp8mm_linear_args* args, const char** text) {
  return query_text(args, Function::kLinear, text);
}

fp8mm_status fp8mm_feed_forward(const fp8mm_feed_forward_args* args) {
  return guarded([&] { launch(read_args(args), Function::kFeedForward); });
}

fp8mm_status fp8mm_feed_forward_scratch_bytes(const fp8mm_feed_forward_args* args, size_t* bytes) {
  return query_scratch(args, Function::kFeedForward, bytes);
}

fp8mm_status fp8mm_feed_forward_explain(const fp8mm_feed_forward_args* args, const char** text) {
  return query_text(args, Function::kFeedForward, text);
}

fp8mm_status fp8mm_moe(const fp8mm_feed_forward_args* args) {
  return guarded([&] { launch(read_args(args), Function::kMoe); });
}

fp8mm_status fp8mm_moe_scratch_bytes(const fp8mm_feed_forward_args* args, size_t* bytes) {
  return query_scratch(args, Function::kMoe, bytes);
}

fp8mm_status fp8mm_moe_explain(const fp8mm_feed_forward_args* args, const char** text) {
  return query_text(args, Function::kMoe, text);
}

fp8mm_status fp8mm_quantize(const fp8mm_quantize_args* args) {
  return guarded([&] { launch(read_args(args)); });
}

fp8mm_status fp8mm_sparsify(const fp8mm_sparsify_args* args) {
  return guarded([&] { launch(read_args(args)); });
}

fp8mm_status fp8mm_dequantize(const fp8mm_dequantize_args* args) {
  return guarded([&] { launch(read_args(args)); });
}

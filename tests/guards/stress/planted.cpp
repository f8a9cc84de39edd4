// Stands between a program and fp8mm_gemm, by the linker's --wrap, and adds the fault that PLANTED names.
// Where it can, it makes the library itself misbehave, which shows that the library's code is watched.
#include <atomic>
#include <cstring>
#include <map>
#include <string_view>
#include <thread>

#include "check.hpp"
#include "place.hpp"

extern "C" fp8mm_status __real_fp8mm_gemm(const fp8mm_gemm_args* args);

namespace {

std::atomic<long> calls;
// Through this, an allocation is out of the optimiser's sight.
void* (*volatile allocate)(size_t, size_t) = std::calloc;

// On a struct that ends before the size it gives.
fp8mm_status overrun() {
  auto* args = static_cast<fp8mm_gemm_args*>(allocate(1, sizeof(fp8mm_gemm_args)));
  args->struct_size = sizeof *args + 8;
  return __real_fp8mm_gemm(args);
}

fp8mm_status misalign() {
  alignas(fp8mm_gemm_args) static char bytes[sizeof(fp8mm_gemm_args) + 1];
  return __real_fp8mm_gemm(reinterpret_cast<const fp8mm_gemm_args*>(bytes + 1));
}

fp8mm_status race(const fp8mm_gemm_args* args) {
  const std::jthread other(__real_fp8mm_gemm, args);
  return __real_fp8mm_gemm(args);
}

// For devices whose own memory the sanitizer doesn't watch.
void race_on_the_host() {
  [[maybe_unused]] static volatile int shared;
  const std::jthread other([] { shared = 1; });
  shared = 2;
}

// As a plan would that kept the address of the first weights of their shape.
fp8mm_status stale(fp8mm_gemm_args args) {
  thread_local std::map<std::pair<int64_t, int64_t>, void*> first;
  if (const fp8mm_status status = __real_fp8mm_gemm(&args)) return status;
  args.b.data = first.try_emplace({args.n, args.k}, args.b.data).first->second;
  return __real_fp8mm_gemm(&args);
}

// Forgets its first block if it gets no second.
fp8mm_status leak_on_failure(const fp8mm_gemm_args* args) {
  void *first = allocate(1, 1), *second = allocate(1, 1);
  if (second) std::free(first);
  std::free(second);
  return __real_fp8mm_gemm(args);
}

}  // namespace

extern "C" fp8mm_status __wrap_fp8mm_gemm(const fp8mm_gemm_args* args) {
  const char* setting = std::getenv("PLANTED");
  const std::string_view fault = setting ? setting : "";
  const long call = ++calls;
  if (fault == "overrun") return overrun();
  if (fault == "misalign") return misalign();
  if (fault == "race") return race(args);
  if (fault == "host_race") race_on_the_host();
  if (fault == "stale") return stale(*args);
  if (fault == "leak_on_failure") return leak_on_failure(args);
  if (fault == "abort" && !allocate(1, 1)) std::abort();
  if (fault == "leak") allocate(1, 64);
  if (fault == "device_leak" && call % 1000 == 0) place::allocate(1 << 20);
  const fp8mm_status status = __real_fp8mm_gemm(args);
  if (fault == "accept") return FP8MM_OK;
  if (fault == "wrong_byte" && call >= 5000 && call < 5004 && status == FP8MM_OK)
    place::fill(args->d.data, 0x5B, 1, args->stream);
  return status;
}

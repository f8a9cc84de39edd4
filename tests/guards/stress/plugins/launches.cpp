// Runs a plug-in's host code on an idle runtime, from several threads that race to be its first caller. Every
// call must pass, also again at other addresses, with less scratch, and on each kernel that takes it.
// Usage: launches cuda|hip CALLS THREADS, where each thread makes CALLS.
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "../functions.hpp"
#include "described.hpp"

namespace {

constexpr int kForcedKernels = 12;

// For each kernel, how many calls that named it have passed.
using Tally = std::map<std::string, long>;

Functions<fp8mm_gemm_args> functions(const fp8mm_gemm_args&) { return kGemm; }

Functions<fp8mm_linear_args> functions(const fp8mm_linear_args&) { return kLinear; }

Functions<fp8mm_feed_forward_args> functions(const fp8mm_feed_forward_args& args) {
  return args.experts ? kMoe : kFeedForward;
}

void require(fp8mm_status status) { CHECK(status == FP8MM_OK, "a valid call failed"); }

bool is_past_the_limit_of_scratch() { return std::strstr(fp8mm_last_error(), "over 2^48 bytes of scratch"); }

class Thread {
 public:
  explicit Thread(int index) : random_(index) {}

  void operator()(const fp8mm_quantize_args& args) { require(fp8mm_quantize(&args)); }
  void operator()(const fp8mm_sparsify_args& args) { require(fp8mm_sparsify(&args)); }
  void operator()(const fp8mm_dequantize_args& args) { require(fp8mm_dequantize(&args)); }

  template <class Args>
  void operator()(Args args) {
    size_t bytes;
    if (functions(args).scratch_bytes(&args, &bytes) != FP8MM_OK && is_past_the_limit_of_scratch()) return;
    const char* text;
    if (random_.one_in(8)) require(functions(args).explain(&args, &text));
    require(launch(args));
    args.scratch_bytes /= 2;
    const fp8mm_status status = functions(args).launch(&args);
    if (status != FP8MM_UNSUPPORTED || std::is_same_v<Args, fp8mm_gemm_args>) require(status);
    for (int i = 0; i < kForcedKernels; ++i) force(args);
  }

  Tally tally;

 private:
  template <class Args>
  static fp8mm_status launch(Args& args) {
    const fp8mm_status status = functions(args).scratch_bytes(&args, &args.scratch_bytes);
    if (status != FP8MM_OK) return status;
    args.scratch = kScratch;
    require(functions(args).launch(&args));
    return FP8MM_OK;
  }

  template <class Args>
  void force(Args args) {
    fp8mm_device_info device{.struct_size = sizeof device};
    fp8mm_kernel_info kernel{.struct_size = sizeof kernel};
    require(fp8mm_get_device_info(args.device, &device));
    require(fp8mm_get_kernel_info(args.device, random_.between(0, device.kernel_count - 1), &kernel));
    std::vector<std::string> names = {kernel.name};
    std::istringstream schedules(kernel.schedules);
    for (std::string schedule; schedules >> schedule;) names.push_back(names[0] + '/' + schedule);
    args.kernel = names[random_.between(0, names.size() - 1)].c_str();
    const fp8mm_status status = launch(args);
    if (status != FP8MM_UNSUPPORTED) require(status);
    tally[kernel.name] += status == FP8MM_OK;
  }

  Random random_;
};

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 4, "usage: launches cuda|hip CALLS THREADS");
  const fp8mm_backend backend = argv[1] == std::string("hip") ? FP8MM_HIP : FP8MM_CUDA;
  const long calls = std::atol(argv[2]);
  std::vector<Thread> threads;
  for (int index = 0; index < std::atoi(argv[3]); ++index) threads.emplace_back(index);

  std::vector<std::jthread> running;
  for (size_t index = 0; index < threads.size(); ++index) {
    running.emplace_back([&, index] {
      int32_t count;
      require(fp8mm_device_count(backend, &count));
      if (index == 0) require(fp8mm_preload({backend, count - 1}));
      for (long call = 0; call < calls; ++call) {
        const long seed = index * calls + call;
        const fp8mm_device device{backend, static_cast<int32_t>(call % count)};
        std::snprintf(doing, sizeof doing, "seed %ld on device %d", seed, device.index);
        for (const bool moved : {false, true}) std::visit(threads[index], describe_call(seed, device, moved));
      }
    });
  }
  running.clear();

  Tally by_kernel;
  for (const Thread& thread : threads) {
    for (const auto& [name, count] : thread.tally) by_kernel[name] += count;
  }
  for (const auto& [name, count] : by_kernel) {
    std::snprintf(doing, sizeof doing, "%s", name.c_str());
    CHECK(count > 0, "a kernel took no call");
  }
  std::printf("%zu kernels were launched\n", by_kernel.size());
}

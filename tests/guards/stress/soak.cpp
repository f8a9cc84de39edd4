// Mixed calls from several threads, each with a stream of its own. Every result is checked, and memory may
// not grow in the second half, by when each cache has been full.
// Usage: soak CALLS THREADS RARITY, where one call in RARITY is large.
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <barrier>
#include <bitset>
#include <climits>
#include <filesystem>
#include <thread>

#include "caller.hpp"
#include "place.hpp"

namespace {

// A sanitizer holds freed memory back, and looks for leaks itself.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kMeasuresMemory = false;
#else
constexpr bool kMeasuresMemory = true;
#endif

// For pages that the allocator touches late. A leak first fills what emptied caches have freed, so the
// planted one runs for a quarter of the full soak before it shows.
constexpr int64_t kHostSlack = 1 << 20;
// The core's caches of plans are the largest. Each thread has one for each struct of arguments.
constexpr size_t kLargestCache = 1024;

// By hash, so collisions make the count low, never high.
using Shapes = std::bitset<1 << 20>;

struct Memory {
  int64_t host, device;
};

Memory measure() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return {usage.ru_maxrss * 1024, place::device_bytes_in_use()};
}

void ask_and_err(fp8mm_gemm_args args, int thread) {
  size_t bytes;
  const char* text;
  CHECK(fp8mm_gemm_scratch_bytes(&args, &bytes) == FP8MM_OK, "a query failed");
  CHECK(fp8mm_gemm_explain(&args, &text) == FP8MM_OK && std::strchr(text, '\n'), "a query failed");
  args.max_sms = -1 - thread;
  char mine[32];
  std::snprintf(mine, sizeof mine, "max_sms is %d,", args.max_sms);
  CHECK(fp8mm_gemm(&args) == FP8MM_INVALID_ARGUMENT, "a wrong call passed");
  CHECK(std::strstr(fp8mm_last_error(), mine), "the error is not this thread's");
}

// A full cache starts afresh, so in a random mix it may be long before all are full at once. This fills them
// side by side.
void fill_caches(Caller& caller) {
  for (size_t round = 0; round < kLargestCache; ++round) {
    for (const Kind kind : {Kind::kLinear, Kind::kMoe, Kind::kQuantize, Kind::kSparsify, Kind::kDequantize})
      CHECK(make(caller.draw(kind, false)) == FP8MM_OK, "a valid call failed");
    caller.check();
  }
}

void run_half(Caller& caller, Random& random, int thread, long calls, int rarity, Shapes& shapes) {
  for (long done = 0; done < calls;) {
    std::snprintf(doing, sizeof doing, "thread %d, from call %ld of its half", thread, done);
    // Drawn first, so that the calls follow each other closely enough to overlap on a GPU.
    Call pending[Caller::kMostPending];
    const int count = std::min<long>(random.between(1, Caller::kMostPending), calls - done);
    for (int i = 0; i < count; ++i) {
      const auto kind = static_cast<Kind>(random.between(0, kKinds - 1));
      pending[i] = caller.draw(kind, random.one_in(rarity));
    }
    for (int i = 0; i < count; ++i, ++done) {
      CHECK(make(pending[i]) == FP8MM_OK, "a valid call failed");
      if (const auto* gemm = std::get_if<fp8mm_gemm_args>(&pending[i])) {
        shapes.set(((gemm->m * 257 + gemm->n) * 521 + gemm->k) % shapes.size());
        if (random.one_in(32)) ask_and_err(*gemm, thread);
      }
    }
    caller.check();
  }
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 4, "usage: soak CALLS THREADS RARITY");
  const long calls = std::atol(argv[1]);
  const int threads = std::atoi(argv[2]), rarity = std::atoi(argv[3]);
  CHECK(calls > 0 && threads > 0 && rarity > 0 && calls % (2 * threads) == 0,
        "give positive numbers, with CALLS a multiple of twice THREADS");
  // Otherwise the peak would depend on how many threads' caches happen to be full at once.
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  // A GPU's kernels would take memory on their first use. On the CPU, the threads race to be first.
  if (place::kDevice.backend != FP8MM_CPU) CHECK(fp8mm_preload(place::kDevice) == FP8MM_OK, "no device");

  std::vector<Memory> memory;
  std::barrier halfway(threads, [&]() noexcept { memory.push_back(measure()); });
  std::vector<Shapes> shapes(2 * threads);
  std::vector<std::jthread> running;
  for (int thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      Caller caller(thread);
      Random random(threads + thread);
      if (kMeasuresMemory) fill_caches(caller);
      for (int half = 0; half < 2; ++half) {
        run_half(caller, random, thread, calls / threads / 2, rarity, shapes[2 * thread + half]);
        halfway.arrive_and_wait();
      }
    });
  }
  running.clear();
  std::printf("%ld calls from %d threads were right\n", calls, threads);
  // Besides the pool's, there are this thread and perhaps a sanitizer's.
  const auto alive = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  CHECK(place::kDevice.backend != FP8MM_CPU || alive > 2, "no call was large enough to start the pool");
  if (!kMeasuresMemory) return 0;

  const size_t fewest = std::ranges::min(shapes, {}, &Shapes::count).count();
  const long host = memory[1].host - memory[0].host, device = memory[1].device - memory[0].device;
  std::printf("each thread met at least %zu shapes in each half\n", fewest);
  std::printf("the second half added %ld bytes on the host and %ld on the device\n", host, device);
  CHECK(host <= kHostSlack && device <= 0, "memory grew");
  CHECK(fewest > 4 * kLargestCache, "too few calls to fill the caches");
}

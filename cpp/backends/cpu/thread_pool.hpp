// Threads that start on first use, sleep when idle, serve many callers at once and start again after fork().
#pragma once

#include <atomic>
#include <cstdint>

#include "backends/cpu/floating_point.hpp"
#include "fp8mm.h"

namespace fp8mm::cpu {

inline constexpr int kMaxThreads = 1024;

// From now on this thread's calls run on a copy of `pool`, or on the library's threads if it is null.
void use_callers_pool(const fp8mm_thread_pool* pool);

// The threads of the caller's pool if it has set one, and otherwise `own`, the library's count.
int available_threads(int own);

// How many threads are worth waking for work that takes one thread this long.
int threads_for(double nanoseconds, int available);

// Runs work(context) on this thread, and on up to threads - 1 others, as many as become free before this
// thread's own call returns. All run in the default floating-point mode, whatever the caller's is. `work`
// must not throw.
void run_on_threads(int threads, void (*work)(void*), void* context);

template <class Work>
void run_on_threads(int threads, Work work) {
  run_on_threads(threads, [](void* context) { (*static_cast<Work*>(context))(); }, &work);
}

// Hands out each of 0 to count - 1 once.
class Tasks {
 public:
  explicit Tasks(int64_t count) : count_(count) {}

  bool any_left() const { return next_.load(std::memory_order_relaxed) < count_; }
  bool take(int64_t& task) { return (task = next_.fetch_add(1, std::memory_order_relaxed)) < count_; }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_ = 0;
};

}  // namespace fp8mm::cpu

#include "backends/cpu/thread_pool.hpp"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <new>

namespace fp8mm::cpu {
namespace {

// Waking a sleeping thread takes tens of microseconds, so none is woken for less work than this.
constexpr double kNanosecondsPerThread = 40'000;
// A thread that runs out of work spins this long for more, which spans the gap between two layers.
constexpr std::chrono::microseconds kWatch{100};

template <class Condition>
void watch_for(Condition met) {
  const auto deadline = std::chrono::steady_clock::now() + kWatch;
  while (!met() && std::chrono::steady_clock::now() < deadline) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
}

// std::condition_variable::wait would need the libstdc++ of GCC 12, which manylinux_2_34 systems lack.
class ConditionVariable {
 public:
  template <class Condition>
  void wait(std::unique_lock<std::mutex>& lock, Condition met) {
    while (!met()) pthread_cond_wait(&native_, lock.mutex()->native_handle());
  }
  void notify_one() { pthread_cond_signal(&native_); }
  void notify_all() { pthread_cond_broadcast(&native_); }

 private:
  pthread_cond_t native_ = PTHREAD_COND_INITIALIZER;
};

struct Job {
  void (*work)(void*);
  void* context;
  int vacancies;
  std::atomic<int> helpers = 0;
  Job* next = nullptr;
};

class Pool {
 public:
  void run(Job& job) {
    const int wanted = job.vacancies;
    std::unique_lock lock(mutex_);
    while (threads_ < wanted && start_thread()) ++threads_;
    job.next = open_;
    open_ = &job;
    const bool everyone = wanted >= threads_;
    lock.unlock();
    if (everyone) {
      posted_.notify_all();
    } else {
      for (int i = 0; i < wanted; ++i) posted_.notify_one();
    }

    job.work(job.context);

    lock.lock();
    close(job);
    lock.unlock();
    const auto done = [&] { return job.helpers == 0; };
    watch_for(done);
    if (done()) return;
    lock.lock();
    finished_.wait(lock, done);
  }

 private:
  void close(Job& job) {
    if (open_ == &job) open_ = job.next;
    for (Job* other = open_; other; other = other->next) {
      if (other->next == &job) other->next = job.next;
    }
  }

  [[noreturn]] void serve() {
    const DefaultFloatingPoint mode;
    const auto posted = [&] { return open_ != nullptr; };
    for (;;) {
      watch_for(posted);
      std::unique_lock lock(mutex_);
      posted_.wait(lock, posted);
      Job& job = *open_;
      ++job.helpers;
      if (--job.vacancies == 0) close(job);
      lock.unlock();

      job.work(job.context);

      if (--job.helpers > 0) continue;  // From here on the job may be gone.
      lock.lock();
      finished_.notify_all();
    }
  }

  // If the system refuses a thread, those that exist do the work.
  bool start_thread() {
    // A thread inherits its signal mask, and the host program's handlers should not run on ours.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    const auto main = [](void* pool) -> void* { static_cast<Pool*>(pool)->serve(); };
    const bool started = pthread_create(&thread, nullptr, main, this) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (started) pthread_detach(thread);
    return started;
  }

  std::mutex mutex_;
  ConditionVariable posted_, finished_;
  std::atomic<Job*> open_ = nullptr;  // The jobs with vacancies. Changed only under the mutex.
  int threads_ = 0;
};

// The pool is never destroyed, because another thread may be in a call while the process exits. A child of
// fork() has none of the pool's threads and may find its mutex locked, so it abandons the pool for a new one.
constinit std::atomic<Pool*> current_pool = nullptr;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool* pool() {
  Pool* existing = current_pool;
  if (existing) return existing;
  Pool* fresh = new (std::nothrow) Pool;
  if (current_pool.compare_exchange_strong(existing, fresh)) return fresh;
  delete fresh;
  return existing;
}

constinit thread_local fp8mm_thread_pool callers_pool = {};

void run_on_callers_pool(int threads, Job& job) {
  callers_pool.run(
      callers_pool.context, threads,
      [](void* argument) {
        const DefaultFloatingPoint mode;
        const Job& job = *static_cast<Job*>(argument);
        job.work(job.context);
      },
      &job);
}

}  // namespace

void use_callers_pool(const fp8mm_thread_pool* pool) { callers_pool = pool ? *pool : fp8mm_thread_pool{}; }

int available_threads(int own) {
  return callers_pool.run ? std::min(callers_pool.threads, kMaxThreads) : own;
}

int threads_for(double nanoseconds, int available) {
  return static_cast<int>(std::clamp<double>(nanoseconds / kNanosecondsPerThread, 1, std::max(available, 1)));
}

void run_on_threads(int threads, void (*work)(void*), void* context) {
  Job job{work, context, threads - 1};
  if (threads > 1 && callers_pool.run) run_on_callers_pool(threads, job);
  const DefaultFloatingPoint mode;
  Pool* const shared = threads > 1 && !callers_pool.run ? pool() : nullptr;
  // If the caller's pool has run the job, work() finds tasks left only if none of that pool's threads got the
  // memory for them.
  shared ? shared->run(job) : work(context);
}

}  // namespace fp8mm::cpu

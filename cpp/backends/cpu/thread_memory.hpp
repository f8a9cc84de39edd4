// Tasks that need working memory. Each thread keeps its own, because fresh pages cost more than a small GEMM.
#pragma once

#include <utility>

#include "backends/cpu/micro_kernels.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/backend.hpp"

namespace fp8mm::cpu {

// Places buffers one after the other, each on a cache line.
class MemoryLayout {
 public:
  // Returns the buffer's offset.
  int64_t reserve(int64_t bytes) { return std::exchange(bytes_, bytes_ + round_up(bytes, kCacheLine)); }
  size_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// The calling thread's memory, grown to at least `bytes`. Null if that can't be allocated.
uint8_t* thread_memory(size_t bytes);

// Each thread that takes part makes a worker with make_worker(memory), and calls that with tasks below count.
template <class MakeWorker>
Status run_tasks(int64_t count, int threads, size_t bytes, MakeWorker make_worker) {
  // The caller's thread can do every task, so another one that gets no memory just stays out.
  Tasks tasks(count);
  if (thread_memory(bytes)) {
    run_on_threads(threads, [&] {
      uint8_t* const memory = tasks.any_left() ? thread_memory(bytes) : nullptr;
      if (!memory) return;
      auto worker = make_worker(memory);
      for (int64_t task; tasks.take(task);) worker(task);
    });
  }
  if (!tasks.any_left()) return {};
  return {FP8MM_OUT_OF_MEMORY, "out of memory for " + std::to_string(bytes) + " bytes of packing buffers"};
}

}  // namespace fp8mm::cpu

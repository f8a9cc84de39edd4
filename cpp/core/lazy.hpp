// Values made on first use, for the process or for a thread. Both stay usable after fork() and during exit,
// unlike a function's static (its guard may be held across a fork) or a plain thread_local (it is destroyed).
#pragma once

#include <unistd.h>

#include <atomic>

namespace fp8mm {

template <class T>
class Lazy {
 public:
  // If `make` throws, the next caller tries again.
  template <class Make>
  const T& get(Make make) {
    if (const T* value = value_.load(std::memory_order_acquire)) [[likely]] {
      return *value;
    }
    const Turn turn(maker_);
    if (!value_.load()) value_.store(new T(make()));
    return *value_.load();
  }

 private:
  // A lock that records its holder's process, so that a child takes over one that its parent held.
  class Turn {
   public:
    explicit Turn(std::atomic<pid_t>& holder) : holder_(holder) {
      constexpr useconds_t kPause = 200;
      for (const pid_t self = getpid(); holder.exchange(self) == self;) usleep(kPause);
    }
    ~Turn() { holder_.store(0); }

   private:
    std::atomic<pid_t>& holder_;
  };

  std::atomic<const T*> value_{nullptr};
  std::atomic<pid_t> maker_{0};
};

template <class T>
T& per_thread() {
  static thread_local T* value = nullptr;
  if (!value) [[unlikely]] {
    struct Owner {
      ~Owner() {
        delete value;
        value = nullptr;
      }
    };
    static thread_local Owner owner;
    value = new T();
  }
  return *value;
}

}  // namespace fp8mm

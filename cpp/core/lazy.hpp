// Values made on first use, for the process or for a thread. Both stay usable after fork() and during exit,
// unlike a function's static (its guard may be held across a fork) or a plain thread_local (it is destroyed).
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <new>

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

// What a thread frees when it ends. A thread_local with a destructor can't serve: the C library allocates to
// register one, and ends the process if it can't.
class ThreadValue {
 public:
  virtual ~ThreadValue() = default;

  static void adopt(std::unique_ptr<ThreadValue> value) {
    static constinit Lazy<pthread_key_t> latest;
    const pthread_key_t key = latest.get(create_key);
    auto* const earlier = static_cast<ThreadValue*>(pthread_getspecific(key));
    if (pthread_setspecific(key, value.get()) != 0) throw std::bad_alloc();
    value.release()->earlier_.reset(earlier);
  }

 private:
  static pthread_key_t create_key() {
    pthread_key_t key;
    const auto free = [](void* latest) { delete static_cast<ThreadValue*>(latest); };
    if (pthread_key_create(&key, free) != 0) throw std::bad_alloc();
    return key;
  }

  std::unique_ptr<ThreadValue> earlier_;
};

template <class T>
T& per_thread() {
  static thread_local T* current = nullptr;
  if (!current) [[unlikely]] {
    struct Holder : ThreadValue {
      Holder() { current = &value; }
      ~Holder() override { current = nullptr; }
      T value{};
    };
    ThreadValue::adopt(std::make_unique<Holder>());
  }
  return *current;
}

}  // namespace fp8mm

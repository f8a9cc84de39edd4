#include "backends/cpu/thread_memory.hpp"

#include <cstdlib>
#include <memory>

#include "core/lazy.hpp"

namespace fp8mm::cpu {
namespace {

struct Packing {
  std::unique_ptr<uint8_t, decltype(&std::free)> memory{nullptr, std::free};
  size_t capacity = 0;
};

}  // namespace

uint8_t* thread_memory(size_t bytes) try {
  Packing& packing = per_thread<Packing>();
  if (bytes > packing.capacity) {
    packing.memory.reset();
    packing.memory.reset(static_cast<uint8_t*>(std::aligned_alloc(kCacheLine, bytes)));
    packing.capacity = packing.memory ? bytes : 0;
  }
  return packing.memory.get();
} catch (const std::bad_alloc&) {
  return nullptr;
}

}  // namespace fp8mm::cpu

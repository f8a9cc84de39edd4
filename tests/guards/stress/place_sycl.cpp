#include <sycl/sycl.hpp>

#include "check.hpp"
#include "place.hpp"

namespace {

sycl::device device() { return sycl::device::get_devices().at(0); }
sycl::context context() { return device().get_platform().khr_get_default_context(); }
sycl::queue queue(void* stream) {
  return stream ? *static_cast<sycl::queue*>(stream) : sycl::queue(context(), device());
}

}  // namespace

// Intel's runtime leaks a little for each queue and kernel, also in a program without fp8mm.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libur_adapter_opencl\nleak:libintelocl\n";
}

// ThreadSanitizer can't see how that runtime orders its own threads, so it is told to pass over their copies.
extern "C" const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1"; }

const fp8mm_device place::kDevice = {FP8MM_SYCL, 0};

void* place::allocate(size_t bytes) {
  void* memory = sycl::aligned_alloc_device(256, bytes, device(), context());
  CHECK(memory, "the test has no memory");
  return memory;
}

void place::release(void* memory) { sycl::free(memory, context()); }
int64_t place::device_bytes_in_use() { return 0; }

void* place::create_stream() {
  return new sycl::queue(context(), device(), sycl::property::queue::in_order());
}
void place::destroy_stream(void* stream) { delete static_cast<sycl::queue*>(stream); }
void place::fill(void* memory, int byte, size_t bytes, void* stream) {
  queue(stream).memset(memory, byte, bytes);
}

void place::copy_and_wait(void* to, const void* from, size_t bytes, void* stream) {
  queue(stream).memcpy(to, from, bytes).wait_and_throw();
}

// A linear layer on a SYCL queue: quantises the weights once, calls the layer on float32 activations, and
// compares the result with the float32 product.
#include <fp8mm.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <sycl/sycl.hpp>
#include <vector>

namespace {

constexpr int64_t kM = 48, kN = 256, kK = 512;

void check(fp8mm_status status) {
  if (status == FP8MM_OK) return;
  std::fprintf(stderr, "fp8mm: %s\n", fp8mm_last_error());
  std::exit(1);
}

// fp8mm numbers devices by their place in SYCL's list.
fp8mm_device device_of(const sycl::queue& queue) {
  const std::vector<sycl::device> all = sycl::device::get_devices();
  return {FP8MM_SYCL, static_cast<int32_t>(std::ranges::find(all, queue.get_device()) - all.begin())};
}

// Device memory that is freed once the queue has finished.
class Memory {
 public:
  explicit Memory(sycl::queue& queue) : queue_(queue) {}

  ~Memory() {
    queue_.wait();
    for (void* block : blocks_) sycl::free(block, queue_);
  }

  void* allocate(size_t bytes) { return blocks_.emplace_back(sycl::malloc_device(bytes, queue_)); }

  // A matrix of kK columns. `host` must outlive the copy.
  fp8mm_matrix upload(const std::vector<float>& host) {
    auto* values = static_cast<float*>(allocate(host.size() * sizeof(float)));
    queue_.copy(host.data(), values, host.size());
    return fp8mm_row_major(values, FP8MM_FLOAT32, kK);
  }

 private:
  sycl::queue& queue_;
  std::vector<void*> blocks_;
};

std::vector<float> wave(int64_t size, float step) {
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = std::sin(step * i);
  return values;
}

}  // namespace

int main() {
  sycl::queue queue{sycl::property::queue::in_order()};
  const std::vector<float> x = wave(kM * kK, 0.37f), w = wave(kN * kK, 0.371f);
  Memory memory(queue);

  const fp8mm_weight weight = {.values = fp8mm_row_major(memory.allocate(kN * kK), FP8MM_E4M3, kK),
                               .scale = fp8mm_row_scale(memory.allocate(kN * sizeof(float)), FP8MM_FLOAT32)};
  const fp8mm_quantize_args quantize = {.struct_size = sizeof quantize,
                                        .device = device_of(queue),
                                        .stream = &queue,
                                        .rows = kN,
                                        .cols = kK,
                                        .x = memory.upload(w),
                                        .q = weight.values,
                                        .scale = weight.scale};
  check(fp8mm_quantize(&quantize));

  fp8mm_linear_args args = {
      .struct_size = sizeof args,
      .device = device_of(queue),
      .stream = &queue,
      .m = kM,
      .n = kN,
      .k = kK,
      .x = memory.upload(x),
      .w = weight,
      .out = fp8mm_row_major(memory.allocate(kM * kN * sizeof(float)), FP8MM_FLOAT32, kN)};
  check(fp8mm_linear_scratch_bytes(&args, &args.scratch_bytes));
  args.scratch = memory.allocate(args.scratch_bytes);
  check(fp8mm_linear(&args));

  // So far, work has only been enqueued.
  std::vector<float> y(kM * kN);
  queue.copy(static_cast<float*>(args.out.data), y.data(), y.size()).wait();

  // e4m3 keeps each value to 1/16 of itself, and a sum's errors mostly cancel.
  constexpr double kAllowed = 0.02;
  int wrong = 0;
  for (int64_t i = 0; i < kM * kN; ++i) {
    double sum = 0, size = 0;
    for (int64_t k = 0; k < kK; ++k) {
      const double product = x[i / kN * kK + k] * w[i % kN * kK + k];
      sum += product;
      size += std::abs(product);
    }
    if (!(std::abs(y[i] - sum) <= kAllowed * size)) ++wrong;
  }
  std::printf("%s: %d of %zu elements are wrong\n",
              queue.get_device().get_info<sycl::info::device::name>().c_str(), wrong, y.size());
  return wrong != 0;
}

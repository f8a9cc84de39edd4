// The library keeps a plan for each call that a thread has made. Here each thread makes the same few calls
// again and again, while their weights are written in place, laid out anew, replaced and resized. Every
// result must be that of the weights as they are now. Usage: plans CALLS THREADS, where each thread makes
// CALLS.
#include <memory>
#include <thread>
#include <vector>

#include "check.hpp"
#include "core/numerics.hpp"
#include "inputs.hpp"
#include "place.hpp"

namespace {

constexpr int kMostRows = 70, kMostOutputs = 128, kMostInputs = 256, kWeights = 4;
constexpr size_t kScratchBytes = 1 << 20, kOutBytes = kMostRows * kMostOutputs * sizeof(float);
// More than the library keeps for a thread.
constexpr int kFloodOfPlans = 1100;

using Memory = std::unique_ptr<uint8_t, decltype([](uint8_t* memory) { place::release(memory); })>;

Memory allocate(size_t bytes) {
  return Memory(static_cast<uint8_t*>(place::allocate((bytes + 255) / 256 * 256)));
}

class Weight {
 public:
  Weight(Random& random, void* stream) : random_(random), stream_(stream) { resize(); }

  void change() {
    const auto how = random_.pick({&Weight::write, &Weight::lay_out, &Weight::replace, &Weight::resize});
    (this->*how)();
  }

  const fp8mm_weight& on_device() const { return weight_; }
  float times(const uint8_t* row, int col) const { return dot(row, &values_[col * k], k) * scales_[col]; }

  int n = 0, k = 0;

 private:
  // Few shapes, so that most calls find a plan, often one that other weights have left.
  void resize() {
    n = random_.pick({24, kMostOutputs}), k = random_.pick({48, kMostInputs});
    codes_ && n * k <= capacity_&& random_.one_in(2) ? lay_out() : replace();
  }

  // Memory that was just freed tends to come back, so the address may stay or change.
  void replace() {
    if (random_.one_in(2)) codes_.reset(), device_scales_.reset();
    codes_ = allocate((capacity_ = n * k) + 1);
    device_scales_ = allocate(kMostOutputs * sizeof(float));
    lay_out();
  }

  void lay_out() {
    const uint8_t* first = codes_.get() + random_.one_in(4);
    const fp8mm_type format = random_.pick({FP8MM_E4M3, FP8MM_E4M3, FP8MM_E5M2});
    weight_.values =
        random_.one_in(4) ? fp8mm_strided(first, format, 1, n) : fp8mm_row_major(first, format, k);
    weight_.scale = fp8mm_row_scale(device_scales_.get(), FP8MM_FLOAT32);
    write();
  }

  void write() {
    const fp8mm_matrix& matrix = weight_.values;
    uint8_t table[4];
    for (int value = 0; value < 4; ++value)
      table[value] = fp8mm::encode(value, fp8mm::format_of(matrix.type));
    std::vector<uint8_t> codes(n * k);
    values_.resize(n * k), scales_.resize(n);
    for (int row = 0; row < n; ++row) {
      const uint8_t* source = host_inputs().values[random_.between(0, Inputs::kRows - 1)];
      for (int col = 0; col < k; ++col)
        codes[row * matrix.row_stride + col * matrix.col_stride] =
            table[values_[row * k + col] = source[col]];
      scales_[row] = random_.pick({0.5f, 1.0f, 2.0f});
    }
    place::copy_and_wait(matrix.data, codes.data(), codes.size(), stream_);
    place::copy_and_wait(device_scales_.get(), scales_.data(), n * sizeof(float), stream_);
  }

  Random& random_;
  void* stream_;
  std::vector<uint8_t> values_;
  std::vector<float> scales_;
  Memory codes_, device_scales_;
  int capacity_ = 0;
  fp8mm_weight weight_{};
};

class Thread {
 public:
  explicit Thread(int index) : random_(index) {
    for (int i = 0; i < kWeights; ++i) weights_.emplace_back(random_, stream_);
  }
  Thread(const Thread&) = delete;
  ~Thread() { place::destroy_stream(stream_); }

  void step() {
    Weight& weight = weights_[random_.between(0, kWeights - 1)];
    if (random_.one_in(2)) weight.change();
    m_ = random_.pick({1, 1, 8, kMostRows}), top_ = 16 * random_.between(0, 7);
    const auto call = random_.pick({&Thread::gemm, &Thread::linear, &Thread::feed_forward});
    (this->*call)(weight);
  }

  void flood() {
    fp8mm_gemm_args args = product(weights_[0]);
    size_t bytes;
    for (args.m = 1; args.m <= kFloodOfPlans; ++args.m)
      CHECK(fp8mm_gemm_scratch_bytes(&args, &bytes) == FP8MM_OK, "a query failed");
  }

 private:
  template <class Args>
  Args completed(Args args, const Weight& weight) {
    args.struct_size = sizeof args, args.device = place::kDevice, args.stream = stream_;
    args.m = m_, args.n = weight.n;
    args.flags = random_.pick<uint32_t>({0, FP8MM_CONSTANT_WEIGHTS});
    args.scratch = scratch_.get(), args.scratch_bytes = kScratchBytes;
    return args;
  }

  fp8mm_matrix out(const Weight& weight) { return fp8mm_row_major(out_.get(), FP8MM_FLOAT32, weight.n); }
  fp8mm_matrix codes(int top) { return fp8mm_row_major(device_.codes[top], FP8MM_E4M3, Inputs::kCols); }
  fp8mm_matrix floats() { return fp8mm_row_major(device_.floats[top_], FP8MM_FLOAT32, Inputs::kCols); }
  fp8mm_scale unscaled() { return fp8mm_tensor_scale(&device_.one, FP8MM_FLOAT32); }

  fp8mm_gemm_args product(const Weight& weight) {
    const fp8mm_weight& w = weight.on_device();
    return completed<fp8mm_gemm_args>({.k = weight.k,
                                       .a = codes(top_),
                                       .b = w.values,
                                       .a_scale = unscaled(),
                                       .b_scale = w.scale,
                                       .d = out(weight)},
                                      weight);
  }

  void gemm(const Weight& weight) {
    fp8mm_gemm_args args = product(weight);
    call(fp8mm_gemm, args, args.b, weight, [&](int row) { return host_.values[top_ + row]; });
  }

  void linear(const Weight& weight) {
    auto args = completed<fp8mm_linear_args>(
        {.k = weight.k, .x = floats(), .w = weight.on_device(), .out = out(weight)}, weight);
    args.w.input_flags = random_.pick({FP8MM_POWER_OF_TWO, FP8MM_WEIGHT_ONLY});
    call(fp8mm_linear, args, args.w.values, weight, [&](int row) { return host_.values[top_ + row]; });
  }

  // These are the second weights. Each row may instead choose one of several experts, which are all alike.
  void feed_forward(const Weight& weight) {
    auto args = completed<fp8mm_feed_forward_args>(
        {.k = kMostShortK,
         .hidden = weight.k,
         .x = floats(),
         .up = {.values = codes(0), .scale = unscaled(), .input_flags = FP8MM_POWER_OF_TWO},
         .down = weight.on_device(),
         .out = out(weight)},
        weight);
    args.down.input_flags = FP8MM_WEIGHT_ONLY;
    if (random_.one_in(2)) {
      args.experts = Inputs::kExperts, args.top = 1;
      args.expert_ids = fp8mm_row_major(device_.expert_ids[top_], FP8MM_INT32, Inputs::kTop);
      args.expert_weights = unscaled().values;
    }
    uint8_t hidden[kMostInputs];
    call(args.experts ? fp8mm_moe : fp8mm_feed_forward, args, args.down.values, weight, [&](int row) {
      const int id = host_.expert_ids[top_ + row][0];
      const bool dropped = args.experts && (id < 0 || id >= args.experts);
      for (int unit = 0; unit < weight.k; ++unit)
        hidden[unit] = dropped ? 0 : dot(host_.values[top_ + row], host_.values[unit], kMostShortK);
      return hidden;
    });
  }

  // `values` is the weights' field of `args`, and `input(row)` what they multiply.
  template <class Args, class Input>
  void call(fp8mm_status (*function)(const Args*), Args& args, fp8mm_matrix& values, const Weight& weight,
            Input input) {
    std::vector<float> actual(m_ * weight.n);
    place::fill(out_.get(), 0xFF, actual.size() * sizeof(float), stream_);
    CHECK(function(&args) == FP8MM_OK, "a valid call failed");
    // A plan's key has only the low bits of an address, so an aligned one finds the plan of the call above.
    values.data = random_.pick<void*>({nullptr, out_.get(), scratch_.get()});
    CHECK(function(&args) == FP8MM_INVALID_ARGUMENT, "a wrong call passed");
    place::copy_and_wait(actual.data(), out_.get(), actual.size() * sizeof(float), stream_);
    for (int row = 0; row < m_; ++row) {
      const uint8_t* left = input(row);
      for (int col = 0; col < weight.n; ++col)
        CHECK(actual[row * weight.n + col] == weight.times(left, col), "a result is wrong");
    }
  }

  const Inputs& host_ = host_inputs();
  const Inputs& device_ = device_inputs();
  Random random_;
  void* const stream_ = place::create_stream();
  const Memory out_ = allocate(kOutBytes), scratch_ = allocate(kScratchBytes);
  std::vector<Weight> weights_;
  int m_ = 1, top_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 3, "usage: plans CALLS THREADS");
  const int calls = std::atoi(argv[1]), threads = std::atoi(argv[2]);
  CHECK(calls > 1 && threads > 0, "give at least two calls and one thread");
  std::vector<std::jthread> running;
  for (int index = 0; index < threads; ++index) {
    running.emplace_back([=] {
      Thread thread(index);
      for (int call = 0; call < calls; ++call) {
        std::snprintf(doing, sizeof doing, "thread %d, call %d", index, call);
        if (call == calls / 2) thread.flood();
        thread.step();
      }
    });
  }
  running.clear();
  std::printf("%d calls from each of %d threads were right\n", calls, threads);
}

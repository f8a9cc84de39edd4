// One scan of a lists the needed columns. A task then takes a rectangle of d, and adds its part of each
// listed column of b, in the order of k, to sums that stay in the cache.
#include "backends/cpu/selective.hpp"

#include <cstring>
#include <vector>

#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/scales.hpp"
#include "backends/cpu/thread_memory.hpp"

namespace fp8mm::cpu {
namespace {

constexpr int kMinTaskN = 256, kMaxTaskN = 4096;
constexpr int kMaxSums = 32 * 1024;
constexpr int kBytesAhead = 8192;  // How far ahead b is prefetched.
constexpr double kNanosecondsPerCode = 0.15, kNanosecondsPerProduct = 0.08;

// What fills a last, partial set of columns.
alignas(kCacheLine) constexpr uint8_t kZeros[kMaxTaskN] = {};

void read_a(const Gemm& gemm, const RowKernels& kernels, int64_t row, Range cols, float* values) {
  const Vector a = row_of(gemm.a, row);
  is_fp8(a.type) ? read_codes(kernels, a, cols, 1, values) : read_floats(kernels, a, cols, values);
}

// The columns where some row of a is not zero, in ascending order.
std::vector<int> needed_columns(const Gemm& gemm, const RowKernels& kernels) {
  const DefaultFloatingPoint mode;
  std::vector<int> needed;
  for (int64_t k = 0; k < gemm.k; k += kPiece) {
    const Range cols = part_of(all_of(gemm.k), k, kPiece);
    alignas(kCacheLine) float values[kPiece];
    uint32_t bits[kPiece] = {};
    for (int64_t row = 0; row < gemm.m; ++row) {
      read_a(gemm, kernels, row, cols, values);
      for (int i = 0; i < cols.count; ++i) bits[i] |= to_bits(values[i]) << 1;
    }
    int found[kPiece], count = 0;
    for (int i = 0; i < cols.count; ++i) {
      found[count] = static_cast<int>(k + i);
      count += bits[i] != 0;
    }
    needed.insert(needed.end(), found, found + count);
  }
  return needed;
}

class Driver {
 public:
  Driver(const Gemm& gemm, const RowKernels& kernels, int threads)
      : gemm_(gemm), kernels_(kernels), needed_(needed_columns(gemm, kernels)) {
    threads_ = threads_for(selective_nanoseconds(gemm, std::ssize(needed_)), threads);
    const int64_t task_m = std::min<int64_t>(gemm.m, kSelectiveRows);
    const int64_t fewest_n = divide_up(gemm.n, std::min<int64_t>(kMaxTaskN, kMaxSums / task_m));
    const int64_t parts_n = round_up(tasks_m() * fewest_n, threads_) / tasks_m();
    task_n_ = static_cast<int>(round_up(std::max<int64_t>(divide_up(gemm.n, parts_n), kMinTaskN), kStep));
    threads_ = static_cast<int>(std::min<int64_t>(threads_, tasks()));
    sums_stride_ = task_n_ + kLineFloats;
    packed_a_ = layout_.reserve(task_m * kPitch * sizeof(float));
    sums_ = layout_.reserve(task_m * sums_stride_ * sizeof(float));
  }

  Status run() const {
    return run_tasks(tasks(), threads_, layout_.bytes(),
                     [this](uint8_t* memory) { return [this, memory](int64_t task) { run(task, memory); }; });
  }

 private:
  // The extra line spreads rows over the cache's sets.
  static constexpr int kLineFloats = kCacheLine / sizeof(float), kPitch = kPiece + kLineFloats;

  int64_t tasks_m() const { return divide_up(gemm_.m, kSelectiveRows); }
  int64_t tasks() const { return tasks_m() * divide_up(gemm_.n, task_n_); }

  void run(int64_t task, uint8_t* memory) const {
    const Range rows = nth_part(all_of(gemm_.m), task % tasks_m(), kSelectiveRows);
    const Range cols = nth_part(all_of(gemm_.n), task / tasks_m(), task_n_);
    float* const a = reinterpret_cast<float*>(memory + packed_a_);
    float* const sums = reinterpret_cast<float*>(memory + sums_);
    std::fill_n(sums, rows.count * sums_stride_, 0.0f);
    for (int64_t first = 0; first < std::ssize(needed_); first += kPiece) {
      const Range entries = part_of(all_of(std::ssize(needed_)), first, kPiece);
      for (int row = 0; row < rows.count; ++row) pack_a(rows.first + row, entries, a + row * kPitch);
      for (int i = 0; i < entries.count; i += kColumnsAtOnce) add_columns(first + i, a + i, rows, cols, sums);
    }
    alignas(kCacheLine) float a_scales[round_up(kSelectiveRows, kStep)];
    read_scales(kernels_, gemm_.a_scale, rows, 0, a_scales);
    write_output(gemm_, kernels_, rows, cols, a_scales, {sums, sums_stride_, 1});
  }

  // The row's values in these entries of the list, padded with zeros.
  void pack_a(int64_t row, Range entries, float* packed) const {
    const int* needed = needed_.data() + entries.first;
    for (int i = 0; i < entries.count;) {
      alignas(kCacheLine) float values[kPiece];
      const Range cols = part_of(all_of(gemm_.k), needed[i], kPiece);
      read_a(gemm_, kernels_, row, cols, values);
      for (; i < entries.count && needed[i] < cols.end(); ++i) packed[i] = values[needed[i] - cols.first];
    }
    std::fill_n(packed + entries.count, kColumnsAtOnce, 0.0f);
  }

  const uint8_t* column(int64_t entry, Range cols) const {
    if (entry >= std::ssize(needed_)) return kZeros;
    return static_cast<const uint8_t*>(gemm_.b.data) + needed_[entry] * gemm_.b.col_stride + cols.first;
  }

  void add_columns(int64_t entry, const float* a, Range rows, Range cols, float* sums) const {
    const int whole = cols.count / kStep * kStep, ahead = std::max(kBytesAhead / task_n_, kColumnsAtOnce);
    Columns columns{{}, {}, gemm_.b.type, whole, a, kPitch, rows.count, sums, sums_stride_};
    for (int i = 0; i < kColumnsAtOnce; ++i) {
      columns.b[i] = column(entry + i, cols);
      columns.next[i] = reinterpret_cast<uintptr_t>(column(entry + i + ahead, cols));
    }
    kernels_.add_columns(columns);
    if (whole == cols.count) return;
    uint8_t ends[kColumnsAtOnce][kStep] = {};
    for (int i = 0; i < kColumnsAtOnce; ++i) {
      std::memcpy(ends[i], columns.b[i] + whole, cols.count - whole);
      columns.b[i] = ends[i];
    }
    columns.count = kStep;
    columns.sums += whole;
    kernels_.add_columns(columns);
  }

  const Gemm& gemm_;
  const RowKernels& kernels_;
  const std::vector<int> needed_;
  int threads_, task_n_;
  int64_t sums_stride_;
  MemoryLayout layout_;
  int64_t packed_a_, sums_;
};

}  // namespace

double selective_nanoseconds(const Gemm& gemm, int64_t columns) {
  return (kNanosecondsPerCode * divide_up(gemm.m, kSelectiveRows) + kNanosecondsPerProduct * gemm.m) *
         gemm.n * columns;
}

Status run_selective(const Gemm& gemm, const RowKernels& kernels, int threads) {
  return Driver(gemm, kernels, threads).run();
}

}  // namespace fp8mm::cpu

// A task packs a stretch of its rows of a into the L2 cache. Then its rows of b pass by, a tile at a time,
// and each tile meets all those rows of a while it is in L1. Sums collect in a buffer, transposed, until k is
// done.
#include "backends/cpu/gemm.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/gemm_plan.hpp"
#include "backends/cpu/rounding.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/lazy.hpp"

namespace fp8mm::cpu {
namespace {

// Rows of b that aren't contiguous are staged this many at once, to use whole cache lines of a column-major
// b.
constexpr int kStagedRows = 192;

// A thread's packing memory. It is kept, because fresh pages cost more than a small GEMM.
struct Packing {
  std::unique_ptr<uint8_t, decltype(&std::free)> memory{nullptr, std::free};
  size_t capacity = 0;
};

// Null if there isn't enough.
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

Range part_of(Range whole, int offset, int size) {
  return {whole.first + offset, std::min(size, whole.count - offset)};
}

Range nth_part(int64_t total, int64_t index, int size) {
  return {index * size, static_cast<int>(std::min<int64_t>(size, total - index * size))};
}

class Driver {
 public:
  Driver(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, const Plan& plan)
      : gemm_(gemm), kernel_(kernel), rows_(rows), plan_(plan) {
    strip_ = gemm.b.col_stride == 1 ? kernel.tile_n : static_cast<int>(round_up(kStagedRows, kernel.tile_n));
    sums_stride_ = round_up(plan.task_m, kSumsSquare);
    // An odd number of cache lines spreads the columns over the cache's sets.
    if (sums_stride_ * sizeof(float) % (2 * kCacheLine) == 0) sums_stride_ += kCacheLine / sizeof(float);
    const auto reserve = [&](int64_t bytes) {
      return std::exchange(bytes_, bytes_ + round_up(bytes, kCacheLine));
    };
    packed_a_ = reserve(int64_t{plan.task_m} * plan.packed_k * kernel.packed_bytes);
    packed_b_ = reserve(kernel.tile_n * (kernel.tile_k * kernel.packed_bytes + kCacheLine));
    staged_ = reserve(std::max(strip_, kernel.step_m) * (kernel.tile_k + kCacheLine));
    sums_ = reserve(sums_bytes(plan.task_n));
  }

  size_t bytes() const { return bytes_; }
  int64_t tasks() const { return tasks_m() * divide_up(gemm_.n, plan_.task_n); }

  void run(int64_t task, uint8_t* memory) const {
    // Tasks that run at the same time share their rows of b.
    const Range rows = nth_part(gemm_.m, task % tasks_m(), plan_.task_m);
    const Range cols = nth_part(gemm_.n, task / tasks_m(), plan_.task_n);
    std::memset(memory + sums_, 0, sums_bytes(cols.count));
    if (kernel_.enter) kernel_.enter();
    for (int64_t part = 0; part * plan_.packed_k < gemm_.k; ++part) {
      const Range stretch = nth_part(gemm_.k, part, plan_.packed_k);
      pack_a(rows, stretch, memory);
      for (int col = 0; col < cols.count; col += strip_) {
        multiply_strip(rows, part_of(cols, col, strip_), stretch, sums(memory) + col * sums_stride_, memory);
      }
    }
    if (kernel_.leave) kernel_.leave();
    write_output(gemm_, rows_, rows, cols, sums(memory), sums_stride_);
  }

 private:
  int64_t tasks_m() const { return divide_up(gemm_.m, plan_.task_m); }
  float* sums(uint8_t* memory) const { return reinterpret_cast<float*>(memory + sums_); }

  int64_t sums_bytes(int cols) const {
    return round_up(round_up(cols, kernel_.tile_n), kSumsSquare) * sums_stride_ * sizeof(float);
  }

  // Where a row starts in the packed tile that begins `k` into the stretch.
  uint8_t* packed_a(uint8_t* memory, int k, int row, int depth) const {
    return memory + packed_a_ + (k * plan_.task_m + row * depth) * kernel_.packed_bytes;
  }

  // Rows are read to the end of the stretch, and then come the next ones.
  static void aim_prefetch(Codes& codes, int rows, Range stretch, int k, int depth) {
    codes.next = reinterpret_cast<uintptr_t>(codes.data) +
                 (k + depth < stretch.count ? depth : rows * codes.stride - k);
  }

  void pack_a(Range rows, Range stretch, uint8_t* memory) const {
    for (int row = 0; row < rows.count; row += kernel_.step_m) {
      for (int k = 0; k < stretch.count; k += kernel_.tile_k) {
        const Range depth = part_of(stretch, k, kernel_.tile_k);
        Codes a =
            stage_codes(gemm_.a, part_of(rows, row, kernel_.step_m), kernel_.step_m, depth, memory + staged_);
        aim_prefetch(a, kernel_.step_m, stretch, k, depth.count);
        kernel_.pack_a(a, padded(depth), packed_a(memory, k, row, padded(depth)));
      }
    }
  }

  void multiply_strip(Range rows, Range cols, Range stretch, float* sums, uint8_t* memory) const {
    const int padded_rows = static_cast<int>(round_up(rows.count, kernel_.step_m));
    for (int k = 0; k < stretch.count; k += kernel_.tile_k) {
      const Range depth = part_of(stretch, k, kernel_.tile_k);
      Tile tile{.a = nullptr,
                .packed_b = memory + packed_b_,
                .b = stage_codes(gemm_.b, cols, kernel_.tile_n, depth, memory + staged_),
                .rows = 0,
                .depth = padded(depth),
                .sums = nullptr,
                .sums_stride = sums_stride_};
      const uint8_t* const first = tile.b.data;
      for (int col = 0; col < cols.count; col += kernel_.tile_n) {
        tile.b.data = first + col * tile.b.stride;
        aim_prefetch(tile.b, kernel_.tile_n, stretch, k, depth.count);
        if (kernel_.pack_b) kernel_.pack_b(tile.b, tile.depth, memory + packed_b_);
        for (int row = 0; row < padded_rows; row += kernel_.tile_m) {
          tile.a = packed_a(memory, k, row, tile.depth);
          tile.rows = std::min(kernel_.tile_m, padded_rows - row);
          tile.sums = sums + col * sums_stride_ + row;
          kernel_.multiply(tile);
        }
      }
    }
  }

  const Gemm& gemm_;
  const GemmKernel& kernel_;
  const RowKernels& rows_;
  const Plan plan_;
  int strip_;
  int64_t sums_stride_;
  int64_t packed_a_, packed_b_, staged_, sums_, bytes_ = 0;  // Offsets into a thread's memory, and its size.
};

}  // namespace

Status run_gemm(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, int threads) {
  const Plan plan = plan_gemm(gemm, kernel, threads);
  const Driver driver(gemm, kernel, rows, plan);
  // The caller's thread can do every task, so another one that gets no memory just stays out.
  if (!thread_memory(driver.bytes())) {
    return {FP8MM_OUT_OF_MEMORY,
            "out of memory for " + std::to_string(driver.bytes()) + " bytes of packing buffers"};
  }
  Tasks tasks(driver.tasks());
  run_on_threads(plan.threads, [&] {
    uint8_t* memory = thread_memory(driver.bytes());
    for (int64_t task; memory && tasks.take(task);) driver.run(task, memory);
  });
  return {};
}

}  // namespace fp8mm::cpu

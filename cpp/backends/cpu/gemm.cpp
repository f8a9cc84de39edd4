// A task packs a stretch of its rows of a into the L2 cache. Then its rows of b pass by, a tile at a time,
// and each tile meets all those rows of a while it is in L1. Sums collect in a buffer, transposed, until k is
// done.
#include "backends/cpu/gemm.hpp"

#include <cstring>
#include <optional>

#include "backends/cpu/block_sums.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/gemm_plan.hpp"
#include "backends/cpu/scales.hpp"
#include "backends/cpu/segments.hpp"
#include "backends/cpu/sparse.hpp"

namespace fp8mm::cpu {
namespace {

// Rows of b that aren't contiguous are staged this many at once, to use whole cache lines of a column-major
// b.
constexpr int kStagedRows = 192;

// What all the tasks of a call share: their sizes, and where their buffers are in a thread's memory.
struct Blocking {
  Blocking(const Gemm& gemm, const GemmKernel& kernel, const Plan& plan) : kernel(kernel), plan(plan) {
    strip = gemm.b.col_stride == 1 ? kernel.tile_n : static_cast<int>(round_up(kStagedRows, kernel.tile_n));
    sums_stride = round_up(plan.task_m, kSumsSquare);
    // An odd number of cache lines spreads the columns over the cache's sets.
    if (sums_stride * sizeof(float) % (2 * kCacheLine) == 0) sums_stride += kCacheLine / sizeof(float);
    const int most_slices = plan.packed_k / kStep;
    slices = layout.reserve(most_slices * sizeof(Slice));
    packed_a = layout.reserve(int64_t{plan.task_m} * plan.packed_k * kernel.packed_bytes);
    packed_b = layout.reserve(kernel.tile_n * (kernel.tile_k * kernel.packed_bytes + kCacheLine));
    staged = layout.reserve(std::max(strip, kernel.step_m) * (kernel.tile_k + kCacheLine));
    sums = layout.reserve(sums_bytes(plan.task_n));
    if (scales_change_along_k(gemm)) blocks.emplace(layout, kernel, plan.task_m, strip, plan.packed_k);
  }

  int64_t sums_bytes(int cols) const {
    return round_up(round_up(cols, kernel.tile_n), kSumsSquare) * sums_stride * sizeof(float);
  }

  const GemmKernel& kernel;
  const Plan plan;
  int strip;
  int64_t sums_stride;
  MemoryLayout layout;
  int64_t slices, packed_a, packed_b, staged, sums;
  std::optional<BlockSums::Buffers> blocks;
};

// Some rows of a single product.
class Task {
 public:
  Task(const Gemm& gemm, const RowKernels& row_kernels, const Blocking& blocking, Range rows, uint8_t* memory)
      : gemm_(gemm),
        kernel_(blocking.kernel),
        row_kernels_(row_kernels),
        blocking_(blocking),
        rows_(rows),
        memory_(memory) {
    if (blocking.blocks) blocks_.emplace(gemm, kernel_, row_kernels, *blocking.blocks, memory);
  }

  void run(Range cols) {
    float* const sums = reinterpret_cast<float*>(memory_ + blocking_.sums);
    Slice* const slices = reinterpret_cast<Slice*>(memory_ + blocking_.slices);
    std::memset(sums, 0, blocking_.sums_bytes(cols.count));
    if (kernel_.enter) kernel_.enter();
    for (int64_t k = 0; k < gemm_.k;) {
      const Stretch stretch = cut_stretch(gemm_, k, kernel_, blocking_.plan.packed_k, slices);
      pack_a(stretch);
      for (int col = 0; col < cols.count; col += blocking_.strip) {
        multiply_strip(part_of(cols, col, blocking_.strip), stretch, sums + col * blocking_.sums_stride);
      }
      k = stretch.back().k.end();
    }
    if (kernel_.leave) kernel_.leave();
    write_output(gemm_, row_kernels_, rows_, cols, {sums, 1, blocking_.sums_stride});
  }

 private:
  // Where a row starts in a packed slice.
  uint8_t* packed_a(const Slice& slice, int row) const {
    return memory_ + blocking_.packed_a +
           (slice.offset * blocking_.plan.task_m + row * padded(slice.k)) * kernel_.packed_bytes;
  }

  Codes stage(const Matrix& codes, const Matrix& meta, Range rows, int row_step, Range k) const {
    uint8_t* const buffer = memory_ + blocking_.staged;
    return meta.type ? stage_sparse(row_kernels_, codes, meta, rows, row_step, k, buffer)
                     : stage_codes(codes, rows, row_step, k, buffer);
  }

  static void aim_prefetch(Codes& codes, int rows, const Slice& slice) {
    codes.next =
        reinterpret_cast<uintptr_t>(codes.data) + slice.ahead + (slice.next_rows ? rows * codes.stride : 0);
  }

  void pack_a(Stretch stretch) {
    if (blocks_) blocks_->start_stretch(rows_, stretch);
    for (int row = 0; row < rows_.count; row += kernel_.step_m) {
      for (const Slice& slice : stretch) {
        Codes a = stage(gemm_.a, gemm_.a_meta, part_of(rows_, row, kernel_.step_m), kernel_.step_m, slice.k);
        aim_prefetch(a, kernel_.step_m, slice);
        kernel_.pack_a(a, padded(slice.k), packed_a(slice, row));
      }
    }
  }

  void multiply_strip(Range cols, Stretch stretch, float* sums) {
    if (blocks_) blocks_->start_strip(cols, stretch);
    const int padded_rows = static_cast<int>(round_up(rows_.count, kernel_.step_m));
    for (const Slice& slice : stretch) {
      Tile tile{.a = nullptr,
                .packed_b = memory_ + blocking_.packed_b,
                .b = stage(gemm_.b, gemm_.b_meta, cols, kernel_.tile_n, slice.k),
                .rows = 0,
                .depth = padded(slice.k),
                .sums = nullptr,
                .sums_stride = blocking_.sums_stride};
      const uint8_t* const first = tile.b.data;
      for (int col = 0; col < cols.count; col += kernel_.tile_n) {
        tile.b.data = first + col * tile.b.stride;
        aim_prefetch(tile.b, kernel_.tile_n, slice);
        if (kernel_.pack_b) kernel_.pack_b(tile.b, tile.depth, memory_ + blocking_.packed_b);
        for (int row = 0; row < padded_rows; row += kernel_.tile_m) {
          tile.a = packed_a(slice, row);
          tile.rows = std::min(kernel_.tile_m, padded_rows - row);
          tile.sums = sums + col * blocking_.sums_stride + row;
          blocks_ ? blocks_->multiply(tile, slice, row, col) : kernel_.multiply(tile);
        }
      }
    }
  }

  const Gemm& gemm_;
  const GemmKernel& kernel_;
  const RowKernels& row_kernels_;
  const Blocking& blocking_;
  const Range rows_;
  uint8_t* const memory_;
  std::optional<BlockSums> blocks_;
};

Status multiply(const Gemm& gemm, const Segments& segments, const GemmKernel& kernel,
                const RowKernels& row_kernels, int threads) {
  const Plan plan = plan_gemm(as_batch(gemm, segments.count(), segments.longest()), kernel, threads);
  const Blocking blocking(gemm, kernel, plan);
  const int64_t tasks_m = divide_up(segments.longest(), plan.task_m);
  const int64_t tasks_each = tasks_m * divide_up(gemm.n, plan.task_n);
  const auto run = [&](int64_t task, uint8_t* memory) {
    const Segment segment = segments[task / tasks_each];
    // Tasks that run at the same time share their rows of b.
    const Range rows = nth_part(segment.rows, task % tasks_m, plan.task_m);
    const Range cols = nth_part(all_of(gemm.n), task % tasks_each / tasks_m, plan.task_n);
    if (rows.count > 0) Task(nth_matrix(gemm, segment.matrix), row_kernels, blocking, rows, memory).run(cols);
  };
  return run_tasks(segments.count() * tasks_each, plan.threads, blocking.layout.bytes(), run);
}

}  // namespace

Status run_gemm(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, int threads) {
  const Segments segments(gemm, kernel.block_m);
  const Status status = segments.count() > 0 ? multiply(gemm, segments, kernel, rows, threads) : Status{};
  if (status.ok()) write_zeros(gemm, rows, segments.rest());
  return status;
}

}  // namespace fp8mm::cpu

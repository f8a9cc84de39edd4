// The GEMM driver. A task packs a stretch (slices.hpp) of its rows of a into the L2 cache. It then goes
// through its rows of b a tile at a time, and multiplies each tile by all those rows of a while the tile is
// in L1. Sums collect in a buffer, transposed, until k is done. Under a gate, a task has two runs of rows of
// b: its gates and their ups.
#include "backends/cpu/gemm.hpp"

#include <cstring>
#include <optional>

#include "backends/cpu/block_sums.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/gemm_plan.hpp"
#include "backends/cpu/passes.hpp"
#include "backends/cpu/rows_of_a.hpp"
#include "backends/cpu/scales.hpp"
#include "backends/cpu/segments.hpp"
#include "backends/cpu/sparse.hpp"

namespace fp8mm::cpu {
namespace {

// Rows of b that aren't contiguous are staged this many at once, to use whole cache lines of a column-major
// b.
constexpr int kStagedRows = 192;

// Where all of k is one slice and b is read in place, a tile is so little work that setting up a strip of b's
// rows for each tile would take noticeable time. A strip then has this many rows.
constexpr int kShortRows = 64;

bool is_short(const Gemm& gemm, const GemmKernel& kernel) {
  return !kernel.pack_b && !gemm.b_meta.type && gemm.k <= slice_depth(gemm, kernel) && gemm.k % kStep == 0;
}

// What all the tasks of a call share: their sizes, and where their buffers are in a thread's memory.
struct Blocking {
  Blocking(const Gemm& gemm, const Segments& segments, const GemmKernel& kernel, int threads)
      : kernel(kernel),
        plan(plan_gemm(as_batch(gemm, segments.count(), segments.longest()), kernel, threads)),
        halves(is_gated(gemm.epilogue.activation) ? 2 : 1),
        parts(parts_of_a(gemm, kernel)),
        task_cols(plan.task_n / halves),
        tasks_m(divide_up(segments.longest(), plan.task_m)),
        tasks_n(divide_up(gemm.d_cols(), task_cols)) {
    const int wanted = gemm.b.col_stride != 1 ? kStagedRows : is_short(gemm, kernel) ? kShortRows : 1;
    strip = static_cast<int>(round_up(wanted, kernel.tile_n));
    sums_stride = round_up(plan.task_m, kSumsSquare);
    // An odd number of cache lines spreads the columns over the cache's sets.
    if (sums_stride * sizeof(float) % (2 * kCacheLine) == 0) sums_stride += kCacheLine / sizeof(float);
    const int most_slices = plan.packed_k / kStep;
    slices = layout.reserve(most_slices * sizeof(Slice));
    a = {layout, gemm, kernel, plan.task_m, plan.packed_k};
    packed_b = layout.reserve(kernel.tile_n * (kernel.tile_k * kernel.packed_bytes + kCacheLine));
    staged_b = layout.reserve(strip * (kernel.tile_k + kCacheLine));
    sums = layout.reserve(halves * sums_count(task_cols) * sizeof(float));
    if (scales_change_along_k(gemm)) blocks.emplace(layout, kernel, plan.task_m, strip, plan.packed_k);
  }

  int64_t sums_count(int cols) const {
    return round_up(round_up(cols, kernel.tile_n), kSumsSquare) * sums_stride;
  }

  const GemmKernel& kernel;
  const Plan plan;
  const int halves, parts;
  const int task_cols;  // A task's columns of d.
  const int64_t tasks_m, tasks_n;
  int strip;
  int64_t sums_stride;
  MemoryLayout layout;
  int64_t slices, packed_b, staged_b, sums;
  RowsOfA::Buffers a;
  std::optional<BlockSums::Buffers> blocks;
};

// Runs one thread's tasks. It reuses its packed rows of a for as long as consecutive tasks have the same
// rows.
class Worker {
 public:
  Worker(const Gemm& call, const Segments& segments, const RowKernels& row_kernels, const Blocking& blocking,
         uint8_t* memory)
      : call_(call),
        gemm_(call),
        segments_(segments),
        kernel_(blocking.kernel),
        row_kernels_(row_kernels),
        blocking_(blocking),
        memory_(memory),
        a_(gemm_, kernel_, row_kernels, blocking.a, memory) {
    if (blocking.blocks) blocks_.emplace(gemm_, kernel_, row_kernels, *blocking.blocks, memory);
  }

  void operator()(int64_t task) {
    const int64_t tasks_m = blocking_.tasks_m, tasks_each = tasks_m * blocking_.tasks_n;
    const Segment segment = segments_[task / tasks_each];
    // Tasks that run at the same time share their rows of b.
    const Range rows = nth_part(segment.rows, task % tasks_m, blocking_.plan.task_m);
    if (rows.count <= 0) return;
    if (segment.matrix != matrix_ || rows.first != rows_.first || rows.count != rows_.count) {
      if (segment.matrix != matrix_) gemm_ = nth_matrix(call_, segment.matrix);
      matrix_ = segment.matrix, rows_ = rows, stretch_ = {};
      a_.start(rows);
    }
    run(nth_part(all_of(gemm_.d_cols()), task % tasks_each / tasks_m, blocking_.task_cols));
  }

 private:
  void run(Range cols) {
    float* const sums = reinterpret_cast<float*>(memory_ + blocking_.sums);
    const int64_t count = blocking_.sums_count(cols.count);
    std::fill_n(sums, blocking_.halves * count, 0.0f);
    if (kernel_.enter) kernel_.enter();
    for (int64_t k = 0; k < gemm_.k; k = stretch_.back().k.end()) {
      if (stretch_.empty() || stretch_.front().k.first != k) start_stretch(k);
      for (int half = 0; half < blocking_.halves; ++half) {
        const Range b_rows{cols.first + half * gemm_.d_cols(), cols.count};
        for (int col = 0; col < cols.count; col += blocking_.strip) {
          multiply_strip(part_of(b_rows, col, blocking_.strip),
                         sums + half * count + col * blocking_.sums_stride);
        }
      }
    }
    if (kernel_.leave) kernel_.leave();
    write_output(gemm_, row_kernels_, rows_, cols, a_.final_scales(),
                 {sums, 1, blocking_.sums_stride, sums + count});
  }

  void start_stretch(int64_t k) {
    Slice* const slices = reinterpret_cast<Slice*>(memory_ + blocking_.slices);
    stretch_ = cut_stretch(gemm_, k, kernel_, blocking_.plan.packed_k, slices);
    if (blocks_) blocks_->start_stretch(a_, stretch_);
    a_.pack(stretch_);
  }

  Codes stage_b(Range rows, Range k) const {
    uint8_t* const buffer = memory_ + blocking_.staged_b;
    return gemm_.b_meta.type
               ? stage_sparse(row_kernels_, gemm_.b, gemm_.b_meta, rows, kernel_.tile_n, k, buffer)
               : stage_codes(gemm_.b, rows, kernel_.tile_n, k, buffer);
  }

  void multiply_strip(Range cols, float* sums) {
    if (blocks_) blocks_->start_strip(cols, stretch_);
    const int padded_rows = static_cast<int>(round_up(rows_.count, kernel_.step_m));
    for (const Slice& slice : stretch_) {
      Tile tile{.a = nullptr,
                .packed_b = memory_ + blocking_.packed_b,
                .b = stage_b(cols, slice.k),
                .rows = 0,
                .depth = padded(slice.k),
                .sums = nullptr,
                .sums_stride = blocking_.sums_stride,
                .parts = kernel_.adds_parts ? blocking_.parts : 1,
                .part_bytes = blocking_.a.part_bytes};
      const uint8_t* const first = tile.b.data;
      for (int col = 0; col < cols.count; col += kernel_.tile_n) {
        tile.b.data = first + col * tile.b.stride;
        aim_prefetch(tile.b, kernel_.tile_n, slice);
        if (kernel_.pack_b) kernel_.pack_b(tile.b, tile.depth, memory_ + blocking_.packed_b);
        for (int row = 0; row < padded_rows; row += kernel_.tile_m) {
          tile.rows = std::min(kernel_.tile_m, padded_rows - row);
          tile.sums = sums + col * blocking_.sums_stride + row;
          for (int part = 0; part < blocking_.parts; part += tile.parts) {
            tile.a = a_.packed(slice, row, part);
            blocks_ ? blocks_->multiply(tile, slice, row, col) : kernel_.multiply(tile);
          }
        }
      }
    }
  }

  const Gemm& call_;
  Gemm gemm_;  // The call, moved on to matrix_ of its batch.
  const Segments& segments_;
  const GemmKernel& kernel_;
  const RowKernels& row_kernels_;
  const Blocking& blocking_;
  uint8_t* const memory_;
  RowsOfA a_;
  std::optional<BlockSums> blocks_;
  int64_t matrix_ = 0;
  Range rows_ = {};
  Stretch stretch_;  // The stretch of a that is packed now.
};

Status multiply(const Gemm& gemm, const Segments& segments, const Blocking& blocking,
                const RowKernels& row_kernels) {
  return run_tasks(segments.count() * blocking.tasks_m * blocking.tasks_n, blocking.plan.threads,
                   blocking.layout.bytes(),
                   [&](uint8_t* memory) { return Worker(gemm, segments, row_kernels, blocking, memory); });
}

class PlannedGemm : public Launcher {
 public:
  PlannedGemm(const GemmKernel& kernel, const RowKernels& rows) : kernel_(kernel), rows_(rows) {}

  Status launch(const Gemm& gemm, const Device& device, void*) override {
    const Segments segments(gemm);
    const int threads = available_threads(device.units);
    if (std::exchange(threads_, threads) != threads) blocking_.emplace(gemm, segments, kernel_, threads);
    return multiply(gemm, segments, *blocking_, rows_);
  }

 private:
  const GemmKernel& kernel_;
  const RowKernels& rows_;
  int threads_ = 0;
  std::optional<Blocking> blocking_;
};

}  // namespace

Status run_gemm(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows, int threads) {
  const Segments segments(gemm, most_task_rows(gemm, kernel));
  if (segments.count() > 0) {
    const Status status = multiply(gemm, segments, Blocking(gemm, segments, kernel, threads), rows);
    if (!status.ok()) return status;
  }
  if (const Range rest = segments.rest(); rest.count > 0 && !gemm.routing.rest_is_unused) {
    Matrix zeros = gemm.d;
    zeros.data = row_of(gemm.d, rest.first).data;
    run_pass(Transform{.rows = rest.count, .cols = gemm.d_cols(), .y = zeros}, rows, threads);
  }
  return {};
}

std::unique_ptr<Launcher> prepare_gemm(const GemmKernel& kernel, const RowKernels& rows) {
  return std::make_unique<PlannedGemm>(kernel, rows);
}

}  // namespace fp8mm::cpu

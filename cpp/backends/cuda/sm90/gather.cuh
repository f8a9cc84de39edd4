// Gathered rows. TMA can't fetch scattered rows, so the loader's whole warp copies them into the ring, in the
// layout that TMA would give them. Eight neighbouring lanes share the 128 bytes of a row. A single warp only
// keeps up if it needs no more than an addition for each copy, so the rows' offsets wait in shared memory.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90/scheduler.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class RowGather {
 public:
  // Looks up the tile's rows. Those past the end of its group repeat its last, as their results are dropped.
  __device__ RowGather(const Block<C>& block, const Work& work, unsigned lane)
      : block_(block),
        gathered_(block.params.gathered),
        first_row_(lane / kRowLanes),
        unit_(lane % kRowLanes),
        rows_(min(work.end_row - work.at.n, C::kN)) {
    uint32_t sources[C::kN / kRunRows];
#pragma unroll
    for (int run = 0; run < C::kN / kRunRows; ++run) {
      const int row = run * kRunRows + unit_ * kRowsAtOnce + first_row_;
      sources[run] = load_if<4>(rows_ > 0, gathered_.rows, work.at.n + min(row, rows_ - 1));
    }
    __syncwarp();
#pragma unroll
    for (int run = 0; run < C::kN / kRunRows; ++run)
      offsets()[run * kRunRows + lane] = sources[run] * gathered_.row_stride;
    __syncwarp();
  }

  // Each lane arrives at the stage's barrier once its copies have landed.
  __device__ void load(int stage, int k_tile) const {
    const int col = k_tile * C::kK + unit_ * kCopyBytes;
    const uint8_t* from = gathered_.data + col;
#pragma unroll
    for (int first = 0; first < C::kN && first < rows_; first += kRunRows) {
      const auto* fours = reinterpret_cast<const uint4*>(offsets() + first + first_row_ * kRowLanes);
      const uint4 low = fours[0], high = fours[1];
      const uint32_t own[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int i = 0; i < kRunRows / kRowsAtOnce; ++i) {
        const unsigned row = first_row_ + i % 2 * kRowsAtOnce;  // Within a period of the swizzle.
        uint8_t* to = block_.b_tile(stage) + row * kSwizzleBytes + (unit_ ^ row) * kCopyBytes;
        start_copy(to + first * kSwizzleBytes + i / 2 * kSwizzleAlignment, from + own[i],
                   col < gathered_.cols);
      }
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];"
                 :
                 : "r"(shared_address(&block_.control().full[stage]))
                 : "memory");
  }

 private:
  static constexpr int kRowLanes = kSwizzleBytes / kCopyBytes, kRowsAtOnce = kWarpThreads / kRowLanes;
  // Rows are copied in runs of this many, or not at all if the group ends before the run. Within a run, the
  // offsets that one lane needs are neighbours.
  static constexpr int kRunRows = kWarpThreads;
  static_assert(C::kTransposed && C::kK == kSwizzleBytes && 2 * kRowsAtOnce == kSwizzleRows);

  __device__ uint32_t* offsets() const { return block_.control().gathered_offsets; }

  const Block<C>& block_;
  const Gathered& gathered_;
  const unsigned first_row_, unit_;
  const int rows_;  // The rows of the tile that lie within its group.
};

}  // namespace fp8mm::cuda::sm90

// Gathered rows. TMA can't fetch scattered rows, so the loader's whole warp copies them into the ring, in the
// layout that TMA would give them. Eight neighbouring lanes share the 128 bytes of a row. A single warp only
// keeps up if it needs no more than an addition for each copy, so its rows' offsets stay in registers.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90/scheduler.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class RowGather {
 public:
  // Looks up the tile's rows. Those past the end of its group become zeros.
  __device__ RowGather(const Block<C>& block, const Work& work, unsigned lane)
      : block_(block),
        gathered_(block.params.gathered),
        first_row_(lane / kRowLanes),
        unit_(lane % kRowLanes),
        rows_(work.end_row - work.at.n - first_row_) {
    const int first = work.at.n + first_row_;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      offsets_[i] = load_if<4>(i * kRowsAtOnce < rows_, gathered_.rows + first, i * kRowsAtOnce);
#pragma unroll
    for (uint32_t& offset : offsets_) offset *= gathered_.row_stride;
  }

  // Each lane arrives at the stage's barrier once its copies have landed.
  __device__ void load(int stage, int k_tile) const {
    const int col = k_tile * C::kK + unit_ * kCopyBytes;
    const int rows = col < gathered_.cols ? rows_ : 0;
    const uint8_t* from = gathered_.data + col;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const unsigned row = first_row_ + i % 2 * kRowsAtOnce;  // Within a period of the swizzle.
      uint8_t* to = block_.b_tile(stage) + row * kSwizzleBytes + (unit_ ^ row) * kCopyBytes;
      start_copy(to + i / 2 * kSwizzleAlignment, from + offsets_[i], i * kRowsAtOnce < rows);
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];"
                 :
                 : "r"(shared_address(&block_.control().full[stage]))
                 : "memory");
  }

 private:
  static constexpr int kRowLanes = kSwizzleBytes / kCopyBytes, kRowsAtOnce = kWarpThreads / kRowLanes;
  static constexpr int kPerLane = C::kN / kRowsAtOnce;
  static_assert(C::kTransposed && C::kK == kSwizzleBytes && 2 * kRowsAtOnce == kSwizzleRows);

  const Block<C>& block_;
  const Gathered& gathered_;
  const unsigned first_row_, unit_;
  const int rows_;  // The rows left in the group, from this lane's first row on.
  uint32_t offsets_[kPerLane];
};

}  // namespace fp8mm::cuda::sm90

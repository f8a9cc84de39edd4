// The copy warps bring what TMA can't: scales of any type and stride, and unaligned rows of weights. They
// take stages in turn, so that several stages' loads are in flight.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm90_registers/block.cuh"
#include "backends/cuda/sm90_registers/scale_rows.cuh"

namespace fp8mm::cuda::sm90_registers {

// Where a row of a keeps its scale in a stage. The four that a thread needs of 16 rows are adjacent.
constexpr int a_scale_place(int row) { return (row & ~14) | (row & 6) << 1 | (row & 8) >> 2; }

template <class C>
class CopyWarp {
 public:
  __device__ CopyWarp(const Block<C>& block, int index) : block_(block), plan_(block.plan), turn_(index) {}

  __device__ void run() {
    block_.for_each_tile([&](const Work& work) {
      wait_for_previous_kernel();
#pragma unroll 1
      for (int i = 0; i < work.k_tiles; ++i, cursor_.advance(plan_.stages)) {
        if (turn_ == 0) fill_stage(work, block_.first_k() + i * kTileK);
        turn_ = turn_ ? turn_ - 1 : kCopyWarps - 1;
      }
    });
  }

 private:
  __device__ void await_free_stage() const { block_.control().empty[cursor_.index].wait(cursor_.phase ^ 1); }

  __device__ void fill_stage(const Work& work, int k) const {
    const Gemm& gemm = block_.gemm;
    if (C::kNarrow && plan_.layout == Layout::kUnalignedRows) copy_weights(work, k);
    if (plan_.slices_scale_b) {
      copy_scales<C::kN>(
          gemm.b_scale, plan_.b_blocks, work.b_matrix, k, [&](int row) { return block_.b_row(work, row); },
          [&](int step, int row) { return block_.b_scales(cursor_.index) + step * C::kN + row; });
    }
    if (!C::kWeightOnly && plan_.slices_scale_a) {
      copy_scales<C::kM>(
          gemm.a_scale, plan_.a_blocks, work.a_matrix, k,
          [&](int row) { return work.first_row + min(row, work.rows - 1); },
          [&](int step, int row) {
            return block_.a_scales(cursor_.index) + step * C::kM + a_scale_place(row);
          });
    }
    __syncwarp();
    block_.control().full[cursor_.index].arrive();
  }

  // Lane i takes rows i, i + 32, ..., as many at a time as its registers hold.
  template <int Rows, class SourceRow, class Target>
  __device__ void copy_scales(const Scale& scale, const ScaleBlocks& blocks, int matrix, int k,
                              SourceRow&& source_row, Target&& target) const {
    constexpr int kCount = std::clamp(Rows / kWarpThreads, 1, C::kNarrow ? 4 : 2);
    const auto for_each_slice = [&](auto&& visit) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if ((step & (plan_.slice_steps - 1)) == 0) visit(step, k + step * kStepK < block_.gemm.k);
      }
    };

#pragma unroll 1
    for (int first = lane_index(); first < Rows; first += kCount * kWarpThreads) {
      const ScaleRows<kCount> rows(scale, blocks, matrix,
                                   [&](int i) { return source_row(first + i * kWarpThreads); });
      typename ScaleRows<kCount>::Bits bits[kSteps] = {};
      if (blocks.packed) {
        rows.load_packed(k, bits);
      } else {
        for_each_slice([&](int step, bool exists) {
          if (exists) rows.load(k + step * kStepK, bits[step]);
        });
      }
      await_free_stage();
      // Past k the codes are zeros, and the scales stored for them are finite, so they add nothing.
      for_each_slice([&](int step, bool) {
        float scales[kCount];
        rows.convert(bits[step], scale.values.type, scales);
#pragma unroll
        for (int i = 0; i < kCount; ++i) target(step, first)[i * kWarpThreads] = scales[i];
      });
    }
  }

  // Copies the aligned pieces that hold each row's columns, with zeros past the row's end.
  __device__ void copy_weights(const Work& work, int k) const {
    constexpr int kPieces = kUnalignedPitch / kPieceBytes;
    const Matrix b = matrix_at(block_.gemm.b, work.b_matrix);
    const int cols = min(static_cast<int>(block_.gemm.k) - k, kTileK);
    await_free_stage();
#pragma unroll 4
    for (unsigned index = lane_index(); index < C::kN * kPieces; index += kWarpThreads) {
      const uint8_t* first = element<uint8_t>(b, block_.b_row(work, index / kPieces), 0) + k;
      const int offset = index % kPieces * kPieceBytes - reinterpret_cast<uintptr_t>(first) % kPieceBytes;
      start_partial_copy(block_.b_tile(cursor_.index) + index * kPieceBytes, first + offset,
                         max(0, min(cols - offset, kPieceBytes)));
    }
    cutlass::arch::cpasync_barrier_arrive(reinterpret_cast<uint64_t*>(&block_.control().full[cursor_.index]));
  }

  const Block<C>& block_;
  const Plan& plan_;
  int turn_;  // The stages until this warp's next one.
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90_registers

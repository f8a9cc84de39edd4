// The copy warps bring what TMA can't: scales of any type and stride, and unaligned weights. They
// take stages in turn, so that several stages' loads are in flight.
#pragma once

#include <cute/arch/cluster_sm90.hpp>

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
    if (block_.has_cluster()) cute::cluster_wait();
    block_.for_each_tile([&](const Work& work) {
      const Sources sources{b_rows(work), a_rows(work)};
      if (plan_.scales_slices && work.k_tiles) prefetch_scales(work, sources);
      wait_for_previous_kernel();
#pragma unroll 1
      for (int i = 0; i < work.k_tiles; ++i, cursor_.advance(plan_.stages)) {
        if (turn_ == 0) fill_stage(work, sources, block_.first_k() + i * C::kK);
        turn_ = turn_ ? turn_ - 1 : plan_.copy_warps - 1;
      }
    });
  }

 private:
  __device__ void await_free_stage() const { block_.control().empty[cursor_.index].wait(cursor_.phase ^ 1); }

  // Lane i takes the scales of rows i, i + 32, ... of each operand.
  static constexpr int kARows = divide_up(C::kM, kWarpThreads), kBRows = C::kN / kWarpThreads;

  struct Sources {
    ScaleRows<kBRows> b;
    ScaleRows<kARows> a;
  };

  __device__ ScaleRows<kBRows> b_rows(const Work& work) const {
    return {block_.gemm.b_scale, plan_.b_blocks, work.b_matrix,
            [&](int i) { return block_.b_row(work, lane_index() + i * kWarpThreads); }};
  }

  __device__ ScaleRows<kARows> a_rows(const Work& work) const {
    return {block_.gemm.a_scale, plan_.a_blocks, work.a_matrix, [&](int i) {
              return work.first_row + min(lane_index() % C::kM + i * kWarpThreads, work.rows - 1);
            }};
  }

  // Like the weights, their scales come from memory. The three warps ask for those of the first stages.
  __device__ void prefetch_scales(const Work& work, const Sources& sources) const {
    constexpr int kStagesApart = 6;
    sources.b.prefetch(block_.first_k() + min(turn_ * kStagesApart, work.k_tiles - 1) * C::kK);
  }

  __device__ void fill_stage(const Work& work, const Sources& sources, int k) const {
    const Gemm& gemm = block_.gemm;
    if constexpr (C::kNarrow) {
      if (is_unaligned(plan_.layout)) copy_weights(work, k);
    }
    float* const b_target = block_.b_scales(cursor_.index) + lane_index();
    float* const a_target = block_.a_scales(cursor_.index) + a_scale_place(lane_index() % C::kM);
    if (plan_.packed_e8m0) {
      uint32_t b_words[kBRows], a_words[kARows];
      sources.b.template load_bytes<C::kSteps>(k, b_words);
      if constexpr (!C::kWeightOnly) sources.a.template load_bytes<C::kSteps>(k, a_words);
      await_free_stage();
      put_bytes<C::kN>(b_words, b_target);
      if constexpr (!C::kWeightOnly) put_bytes<C::kM>(a_words, a_target);
    } else if (plan_.scales_slices) {
      copy_scales<C::kN>(sources.b, gemm.b_scale.values.type, plan_.b_blocks, k, b_target);
      if constexpr (!C::kWeightOnly) {
        copy_scales<C::kM>(sources.a, gemm.a_scale.values.type, plan_.a_blocks, k, a_target);
      }
    }
    __syncwarp();
    block_.control().full[cursor_.index].arrive();
  }

  template <int Rows, int Count>
  __device__ static void put_bytes(const uint32_t (&words)[Count], float* target) {
#pragma unroll
    for (int i = 0; i < Count * C::kSteps; ++i) {
      // A code is a float's exponent, but for two. Code 0 gives zero, which fmaxf() raises, and code 255
      // gives infinity, which the product with zero makes NaN.
      const int shift = kFloatMantissaBits - 8 * (i / Count);
      const float power =
          from_bits((shift < 0 ? words[i % Count] >> -shift : words[i % Count] << shift) & kFloatInfinity);
      target[i / Count * Rows + i % Count * kWarpThreads] = fmaf(power, 0.0f, fmaxf(power, decode_e8m0(0)));
    }
  }

  template <int Rows, int Count>
  __device__ void copy_scales(const ScaleRows<Count>& rows, fp8mm_type type, const ScaleBlocks& blocks, int k,
                              float* target) const {
    const auto for_each_slice = [&](auto&& visit) {
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
        if ((step & (plan_.slice_steps - 1)) == 0) visit(step);
      }
    };
    uint32_t bits[C::kSteps][Count] = {};
    if (blocks.packed && type == FP8MM_FLOAT32) {
      rows.load_packed(k, bits);
    } else {
      for_each_slice([&](int step) {
        if (k + step * kStepK < block_.gemm.k) rows.load(k + step * kStepK, bits[step]);
      });
    }
    await_free_stage();
    // Past k the codes are zeros, and the scales stored for them are finite, so they add nothing.
    for_each_slice([&](int step) {
      float scales[Count];
      rows.convert(bits[step], type, scales);
#pragma unroll
      for (int i = 0; i < Count; ++i) target[step * Rows + i * kWarpThreads] = scales[i];
    });
  }

  // A line of unaligned weights fills this many pieces, and reaches into one more. A warp takes kLines at
  // once.
  static constexpr int kPieces = C::kN / kPieceBytes, kLines = kWarpThreads / kPieces;

  // Copies the aligned pieces that hold the stage's part of each line, which is a row or a column of the
  // weights. Whatever lies past a line's end, or past the last line, becomes zero.
  __device__ void copy_weights(const Work& work, int k) const {
    static_assert(C::kN == C::kK);
    const Gemm& gemm = block_.gemm;
    const bool by_column = plan_.layout == Layout::kUnalignedColumns;
    const int rows = static_cast<int>(gemm.n) - work.first_col, cols = static_cast<int>(gemm.k) - k;
    const int lines = by_column ? cols : rows, length = min(by_column ? rows : cols, C::kK);
    const int64_t stride = by_column ? gemm.b.col_stride : gemm.b.row_stride;
    const uint8_t* corner = element<uint8_t>(matrix_at(gemm.b, work.b_matrix), work.first_col, k);
    const auto copy_piece = [&](const uint8_t* line_start, bool exists, int place, int piece) {
      const int offset = piece * kPieceBytes - reinterpret_cast<uintptr_t>(line_start) % kPieceBytes;
      start_partial_copy(block_.b_tile(cursor_.index) + place * C::kUnalignedPitch + piece * kPieceBytes,
                         line_start + offset, exists ? max(0, min(length - offset, kPieceBytes)) : 0);
    };
    const int lane = opaque(lane_index());
    await_free_stage();
    // A lone warp is slow, so the loop keeps to few instructions: each lane steps through lines with one
    // piece.
#pragma unroll 1
    for (int place = 0; place < C::kN; place += kWarpThreads) {
      const int first = place + (place >= C::kN / 2 ? plan_.to_second_half : 0);
      const uint8_t* line_start = corner + (first + lane / kPieces) * stride;
#pragma unroll
      for (int i = 0; i < kWarpThreads; i += kLines, line_start += kLines * stride)
        copy_piece(line_start, i < lines - first - lane / kPieces, place + i + lane / kPieces,
                   lane % kPieces);
      copy_piece(corner + (first + lane) * stride, first + lane < lines, place + lane, kPieces);
    }
    if (by_column) return align_columns(reinterpret_cast<uintptr_t>(corner), stride);
    cutlass::arch::cpasync_barrier_arrive(reinterpret_cast<uint64_t*>(&block_.control().full[cursor_.index]));
  }

  // Moves the copied lines to where TMA would have put them, as ldmatrix reads only aligned pieces. No line
  // moves up, so going through them in order overwrites none that is still to be read.
  __device__ void align_columns(uint32_t address, uint32_t stride) const {
    constexpr int kRounds = 2;  // There are no registers for more at once.
    const int lane = opaque(lane_index()), piece = lane % kPieces;
    uint8_t* const tile = block_.b_tile(cursor_.index);
    close_copy_group();
    wait_for_copies<0>();
    __syncwarp();
#pragma unroll 1
    for (int done = 0; done < C::kK; done += kRounds * kLines) {
      const int first = done + lane / kPieces;
      uint4 pieces[kRounds];
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        const int line = first + i * kLines, skew = (address + line * stride) % kPieceBytes;
        const auto* words = reinterpret_cast<const uint32_t*>(tile + line * C::kUnalignedPitch +
                                                              piece * kPieceBytes + (skew & ~3));
        const auto word = [&](int j) { return __funnelshift_r(words[j], words[j + 1], skew * 8); };
        pieces[i] = {word(0), word(1), word(2), word(3)};
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kRounds; ++i)
        *reinterpret_cast<uint4*>(tile + swizzled<C::kN>(first + i * kLines, piece)) = pieces[i];
    }
  }

  const Block<C>& block_;
  const Plan& plan_;
  int turn_;  // The stages until this warp's next one.
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90_registers

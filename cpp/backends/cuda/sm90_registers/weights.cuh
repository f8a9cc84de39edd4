// From a stage's weights to the registers that wgmma takes. A thread holds two rows. With
// t = lane % 4, an FP8 wgmma needs of each step's 32 columns the fours at 4t and 4t + 16, which is what
// ldmatrix gives. A 16-bit wgmma needs the pairs at 2t, 2t + 8, 2t + 16 and 2t + 24, which take a plain load
// each. Wide tiles can hide those. Narrow ones instead read fours, and use the 2:4 form of wgmma, in which a
// thread's pair may lie anywhere in its four: once for the first pairs, and once for the second.
//
// Register 2 * i + half holds the i-th four or pair of row `half`.
#pragma once

#include <cute/arch/copy_sm75.hpp>

#include "backends/cuda/sm90_registers/block.cuh"

namespace fp8mm::cuda::sm90_registers {

// One step, as it is read and as wgmma takes it.
template <class C>
using Codes = uint32_t[C::kReadsPairs ? 8 : 4];
template <class C>
using Weights = uint32_t[C::kWeightOnly ? 8 : 4];

// Which rows of the tile a thread holds, and their places among the warp's columns of sums. Its rows are
// neighbours, which is what a transposing ldmatrix gives, and lets the thread store both results as one word.
// With Plan::ups_in_thread() they are instead a gate and that gate's up, and the warp's gates come first.
template <class C>
class WeightRows {
 public:
  __device__ WeightRows(const Plan& plan, int warp) : plan_(plan), warp_(warp) {}

  // The four threads of a quad hold the same rows.
  __device__ int in_warp(int half) const { return place(half, lane_index() / 4, kWarpCols / 2); }
  __device__ int in_tile(int half, int quad = lane_index() / 4) const {
    return first_row() + place(half, quad, C::kN / 2);
  }
  __device__ int group() const { return warp_ / 4; }
  // The warp's first column of d within the tile.
  __device__ int first_col() const { return warp_ * (kWarpCols >> plan_.gated); }
  // The warp's first row of the tile.
  __device__ int first_row() const {
    return plan_.ups_in_next_warp ? warp_ % 2 * (C::kN / 2) + warp_ / 2 * kWarpCols : first_col();
  }
  // The row of the tile in one of the warp's columns of sums.
  __device__ int of_column(int col) const {
    return first_row() + col + (plan_.ups_in_thread() && col >= kWarpCols / 2 ? (C::kN - kWarpCols) / 2 : 0);
  }

 private:
  // Where rows are lines of shared memory, the last four quads have the odd row first. That avoids bank
  // conflicts.
  __device__ int place(int half, int quad, int to_ups) const {
    if (plan_.ups_in_thread()) return quad + half * to_ups;
    return 2 * quad + (half ^ (quad >= 4 && !is_by_column(plan_.layout)));
  }

  const Plan& plan_;
  const int warp_;
};

// Converts the codes to a's 16-bit type. This is exact, and keeps NaN.
template <class C, int Steps>
__device__ __forceinline__ void widen(const Codes<C> (&codes)[Steps], int formats,
                                      Weights<C> (&weights)[Steps]) {
  const auto widen_from = [&](__nv_fp8_interpretation_t format) {
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        uint16_t pairs[2];  // Splitting the register with a mov costs no instruction, unlike a shift.
        asm("mov.b32 {%0, %1}, %2;"
            : "=h"(pairs[0]), "=h"(pairs[1])
            : "r"(codes[step][C::kReadsPairs ? i : i % 4]));
        const __half2_raw halves = __nv_cvt_fp8x2_to_halfraw2(pairs[C::kReadsPairs ? 0 : i / 4], format);
        const float2 floats = __half22float2(halves);
        weights[step][i] = C::kInput == FP8MM_FLOAT16
                               ? reinterpret_cast<const uint32_t&>(halves)
                               : __byte_perm(to_bits(floats.x), to_bits(floats.y), 0x7632);
      }
    }
  };
  formats == 0 ? widen_from(__NV_E4M3) : widen_from(__NV_E5M2);
}

// Reads a thread's codes.
template <class C>
class WeightReader {
 public:
  __device__ WeightReader(const Block<C>& block, const Work& work, const WeightRows<C>& rows)
      : step_bytes_(kStepK * C::kN >> block.plan.gated) {
    const Layout layout = block.plan.layout;
    const int lane = lane_index(), t = lane % 4, last_row = (C::kN >> block.is_folded()) - 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = rows.in_tile(half);
      if (is_by_column(layout)) {
        offsets_[half] = transposed_offset(rows.first_row(), block.plan.gated);
      } else if (C::kNarrow && layout == Layout::kUnalignedRows) {
        const auto* first =
            element<uint8_t>(matrix_at(block.gemm.b, work.b_matrix), block.b_row(work, row), 0);
        offsets_[half] =
            row * C::kUnalignedPitch + reinterpret_cast<uintptr_t>(first) % kPieceBytes + t * kRunBytes;
      } else if constexpr (C::kReadsPairs) {
        offsets_[half] = swizzled<C::kK>(row, 0) + t * kRunBytes;
      } else {
        // For ldmatrix, each eight lanes name the rows of one register.
        offsets_[half] = swizzled<C::kK>(rows.in_tile(lane / 8 % 2, lane % 8) & last_row, lane / 16);
      }
      offsets_[half] = opaque(offsets_[half]);
      orders_[half] = opaque(is_by_column(layout) ? transposing_order(half) : 0x3210 + half * 0x4444);
    }
  }

  // `layout` is the plan's. A caller that knows it at compile time saves the branches. With Early, FP8
  // codes are left for prepare() to put in order, so that nothing here waits for the loads.
  template <bool Early = false, int Steps>
  __device__ __forceinline__ void read(const uint8_t* tile, Layout layout, int first_step,
                                       Codes<C> (&codes)[Steps]) const {
    const auto read_each = [&](auto read_step) {
#pragma unroll
      for (int i = 0; i < Steps; ++i) read_step(tile, offsets_, (first_step + i) * kStepK, codes[i]);
    };
    if (layout == Layout::kRowMajor) {
      read_each(read_swizzled);
    } else if (C::kNarrow && layout == Layout::kUnalignedRows) {
      read_each(read_unaligned);
    } else {
      uint32_t address = shared_address(tile) + first_step * step_bytes_ + offsets_[0];
#pragma unroll
      for (int i = 0; i < Steps; ++i, address += step_bytes_) {
        asm("" : "+r"(address));  // Otherwise the compiler keeps each step's offset in a register.
        read_transposed<Early>(static_cast<const uint8_t*>(__cvta_shared_to_generic(address)), codes[i]);
      }
    }
  }

  // Turns codes into what wgmma takes. With Early, that is in other registers than the codes, which are then
  // free for the next read().
  template <bool Early = false, int Steps>
  __device__ __forceinline__ void prepare(const Codes<C> (&codes)[Steps], int formats,
                                          Weights<C> (&weights)[Steps]) const {
    if constexpr (C::kWeightOnly) {
      widen<C>(codes, formats, weights);
    } else {
#pragma unroll
      for (int i = 0; i < Steps * 4; ++i)
        weights[i / 4][i % 4] =
            Early ? __byte_perm(codes[i / 4][i & 2], codes[i / 4][i % 4 | 1], orders_[i % 2])
                  : codes[i / 4][i % 4];
    }
  }

 private:
  static constexpr int kRegisters = sizeof(Codes<C>) / 4;
  static constexpr int kRunBytes = C::kReadsPairs ? 2 : 4;  // The codes in a register.

  __device__ static void read_swizzled(const uint8_t* tile, const int* offsets, int col, Codes<C>& codes) {
    if constexpr (C::kReadsPairs) {
#pragma unroll
      for (int i = 0; i < kRegisters; ++i) {
        const int piece = offsets[i % 2] ^ (col + i / 4 * kPieceBytes);
        // From a plain load, the compiler would mask and repack the 16 bits.
        asm volatile("ld.shared.u16 %0, [%1];"
                     : "=r"(codes[i])
                     : "r"(shared_address(tile) + piece + i / 2 % 2 * 8));
      }
    } else {
      cute::SM75_U32x4_LDSM_N::copy(as_piece(tile + (offsets[0] ^ col)), codes[0], codes[1], codes[2],
                                    codes[3]);
    }
  }

  __device__ static void read_unaligned(const uint8_t* tile, const int* offsets, int col, Codes<C>& codes) {
#pragma unroll
    for (int i = 0; i < kRegisters; ++i) {
      const int offset = offsets[i % 2];
      const auto* words =
          reinterpret_cast<const uint32_t*>(tile + (offset & ~3) + col + i / 2 * 4 * kRunBytes);
      codes[i] = __funnelshift_r(words[0], words[1], offset * 8);
    }
  }

  __device__ static const cute::uint128_t& as_piece(const uint8_t* address) {
    return *reinterpret_cast<const cute::uint128_t*>(address);
  }

  // Column-major weights have a swizzled line for each column or, under a gate, one of gates and one of ups.
  // Of the eight lines that lanes name for a register, thread t gets the 2t-th and the next. For FP8 it needs
  // two such pairs in a row. Threads 2 and 3 take theirs in the other order, which avoids bank conflicts.
  __device__ static int transposed_offset(int first_row, bool gated) {
    constexpr int kHalf = C::kN / 2;
    const int lane = lane_index(), t = lane % 8 / 2;
    const int col = C::kReadsPairs ? lane : lane / 16 * 16 + 4 * t + 2 * (lane / 8 % 2 ^ t / 2) + lane % 2;
    return gated ? swizzled<kHalf>(first_row / kHalf * C::kK + col, first_row % kHalf / kPieceBytes)
                 : swizzled<C::kN>(col, first_row / kPieceBytes);
  }

  // Each word that arrives has a column of both rows in its low half, and the next column in its high half.
  template <bool Early>
  __device__ static void read_transposed(const uint8_t* piece, Codes<C>& codes) {
    uint32_t words[4];
    cute::SM75_U16x8_LDSM_T::copy(as_piece(piece), words[0], words[1], words[2], words[3]);
#pragma unroll
    for (int i = 0; i < kRegisters; ++i) {
      codes[i] = Early            ? words[i]
                 : C::kReadsPairs ? __byte_perm(words[i / 2], 0, 0x2020 + i % 2 * 0x1111)
                                  : __byte_perm(words[i & 2], words[i | 1], transposing_order(i % 2));
    }
  }

  // Picks the four codes of one row from two such words.
  __device__ static uint32_t transposing_order(int half) {
    return (lane_index() % 4 < 2 ? 0x6420 : 0x2064) + half * 0x1111;
  }

  const int step_bytes_;  // From one step to the next in column-major weights.
  uint32_t orders_[2];    // The permutations that give an even and an odd register of FP8 weights.
  int offsets_[2];        // Where the first step lies in a stage's weights.
};

}  // namespace fp8mm::cuda::sm90_registers

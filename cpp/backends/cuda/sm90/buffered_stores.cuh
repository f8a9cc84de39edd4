// A wide tile's results go through store buffers in shared memory, from where TMA writes them to d.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "backends/cuda/sm90/results.cuh"

namespace fp8mm::cuda::sm90 {

// A patch in a store buffer, as TMA wants it: one swizzled box, or two if a row is longer than kSwizzleBytes.
template <class C, bool Gated, class T>
class BufferedPatch {
 public:
  using Values = Results<C, Gated>;

  __device__ BufferedPatch(uint8_t* boxes, const MathThread& thread) : boxes_(boxes), thread_(thread) {}

  // The residual has d's type, and lies where the values will go.
  __device__ void add_residual(Values& values) const {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int first = 0; first < Values::kSquares; first += kAtOnce) {
        uint32_t packed[kAtOnce];
        load_squares(line_of(first), packed);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const T* pair = reinterpret_cast<const T*>(&packed[i]);
          values.add(first + i, {static_cast<float>(pair[0]), static_cast<float>(pair[1])});
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < Values::kSquares; ++i)
        values.add(i, {static_cast<float>(*own(i, 0)), static_cast<float>(*own(i, 1))});
    }
  }

  __device__ void fill(const Values& values) const {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int first = 0; first < Values::kSquares; first += kAtOnce) {
        uint32_t packed[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          packed[i] = pack<T>(values.pairs[first + i].x, values.pairs[first + i].y);
        store_squares(line_of(first), packed);
      }
    } else {
#pragma unroll
      for (int i = 0; i < Values::kSquares; ++i)
        *own(i, 0) = from_float<T>(values.pairs[i].x), *own(i, 1) = from_float<T>(values.pairs[i].y);
    }
  }

  // Writes to d what TMA can't: the end of a group, in Units of 16 bytes, or a d that has no tensor map, an
  // element at a time. Each warp reads back only its own part, with neighbouring lanes along a row of d.
  template <class Unit>
  __device__ void copy_out(const Target& target, Place first) const {
    constexpr Place kSize = C::place(Values::kWarpSize);
    constexpr int kUnitCols = sizeof(Unit) / sizeof(T), kAcross = kSize.col / kUnitCols;
    const Place own = C::place({0, static_cast<int>(8 * Values::kWarpSquares * thread_.warp)});
    const int units = min(kSize.row, target.rows - first.row - own.row) * kAcross,
              cols = target.cols - first.col;
    const Matrix d = target.d;
    __syncwarp();
#pragma unroll 2
    for (int unit = thread_.lane; unit < units; unit += kWarpThreads) {
      const int row = own.row + unit / kAcross, col = own.col + unit % kAcross * kUnitCols;
      store_if(col < cols, reinterpret_cast<Unit*>(element<T>(d, first.row + row, first.col + col)),
               *reinterpret_cast<const Unit*>(at({row, col})));
    }
  }

 private:
  static constexpr unsigned kRowBytes = std::min<int>((C::kPatchCols >> Gated) * sizeof(T), kSwizzleBytes);
  static constexpr unsigned kBoxCols = kRowBytes / sizeof(T), kUnitBytes = 16;
  static constexpr int kAtOnce = std::min(Values::kSquares, 4);  // Squares in one stmatrix.

  __device__ T* at(Place place) const {
    const unsigned row = place.row, col = place.col;
    const unsigned swizzle = row * kRowBytes / kSwizzleBytes % (kRowBytes / kUnitBytes) * kUnitBytes;
    const unsigned box = (C::kPatchCols >> Gated) > kBoxCols ? col / kBoxCols : 0;
    return reinterpret_cast<T*>(boxes_ + (box * C::kPatchRows + row) * kRowBytes +
                                (col % kBoxCols * static_cast<unsigned>(sizeof(T)) ^ swizzle));
  }

  // The address of `from`, moved by the position of a square. Down the rows that is a fixed step, which the
  // compiler doesn't see on its own.
  __device__ T* at(Origin from, int square) const {
    const Place start = C::place(from), step = C::place(Values::square(square));
    return at(Place{start.row, start.col + step.col}) + step.row * kBoxCols;
  }

  __device__ T* own(int square, int which) const {
    return at({Values::first(thread_).m + which, Values::first(thread_).n}, square);
  }

  // For stmatrix and ldmatrix, each lane names one row of d in one of the squares from `first` on.
  __device__ cute::uint128_t& line_of(int first) const {
    Origin line = Values::square(thread_.lane / 8 % kAtOnce);
    line.n += 8 * Values::kWarpSquares * thread_.warp;
    (C::kTransposed ? line.n : line.m) += thread_.lane % 8;
    return *reinterpret_cast<cute::uint128_t*>(at(line, first));
  }

  template <class Along, class Across>
  using Pick = std::conditional_t<C::kTransposed, Along, Across>;

  __device__ static void store_squares(cute::uint128_t& line, const uint32_t (&r)[kAtOnce]) {
    if constexpr (kAtOnce == 4) {
      Pick<cute::SM90_U32x4_STSM_N, cute::SM90_U16x8_STSM_T>::copy(r[0], r[1], r[2], r[3], line);
    } else if constexpr (kAtOnce == 2) {
      Pick<cute::SM90_U32x2_STSM_N, cute::SM90_U16x4_STSM_T>::copy(r[0], r[1], line);
    } else {
      Pick<cute::SM90_U32x1_STSM_N, cute::SM90_U16x2_STSM_T>::copy(r[0], line);
    }
  }

  __device__ static void load_squares(const cute::uint128_t& line, uint32_t (&r)[kAtOnce]) {
    if constexpr (kAtOnce == 4) {
      Pick<cute::SM75_U32x4_LDSM_N, cute::SM75_U16x8_LDSM_T>::copy(line, r[0], r[1], r[2], r[3]);
    } else if constexpr (kAtOnce == 2) {
      Pick<cute::SM75_U32x2_LDSM_N, cute::SM75_U16x4_LDSM_T>::copy(line, r[0], r[1]);
    } else {
      Pick<cute::SM75_U32x1_LDSM_N, cute::SM75_U16x2_LDSM_T>::copy(line, r[0]);
    }
  }

  uint8_t* const boxes_;
  const MathThread& thread_;
};

}  // namespace fp8mm::cuda::sm90

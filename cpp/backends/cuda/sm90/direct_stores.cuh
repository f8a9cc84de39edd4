// A narrow tile's results go straight from registers to d, which has the least latency.
#pragma once

#include "backends/cuda/sm90/results.cuh"

namespace fp8mm::cuda::sm90 {

// One patch, for any types and strides.
template <class C, bool Gated>
class DirectPatch {
 public:
  using Values = Results<C, Gated>;

  __device__ DirectPatch(const MathThread& thread, const Target& target, Place at)
      : target_(target), row_(at.row + thread.m()), col_(at.col + Values::first(thread).n) {
    static_assert(!C::kTransposed);
  }

  __device__ void add_residual(Values& values) const {
    const Matrix residual = target_.beside;
    uint32_t bits[2 * Values::kSquares];
    load_all(bits, residual.data, residual.type, [&](int i) { return element(residual, i); });
#pragma unroll
    for (int i = 0; i < Values::kSquares; ++i)
      values.add(i, {to_float(bits[2 * i], residual.type), to_float(bits[2 * i + 1], residual.type)});
  }

  template <class T>
  __device__ void store(const Values& values) const {
    const Matrix d = target_.d;
#pragma unroll
    for (int i = 0; i < 2 * Values::kSquares; ++i) {
      const float value = i % 2 ? values.pairs[i / 2].y : values.pairs[i / 2].x;
      store_if(element(d, i).inside, static_cast<T*>(d.data) + element(d, i).index, from_float<T>(value));
    }
  }

 private:
  __device__ Wanted element(const Matrix& matrix, int value) const {
    const int down = Values::square(value / 2).m + value % 2, across = Values::square(value / 2).n;
    const int64_t first = row_ * matrix.row_stride + col_ * matrix.col_stride;
    return {first + down * matrix.row_stride + across * matrix.col_stride, down < rows_ && across < cols_};
  }

  const Target& target_;
  const int row_, col_, rows_ = target_.rows - row_, cols_ = target_.cols - col_;
};

// The whole tile, where d and the residual have the 16-bit type T, in contiguous rows under 2 GB apart.
template <class C, bool Gated, class T>
class NarrowTile {
 public:
  using Values = Results<C, Gated>;
  using Bits = uint32_t[2 * Values::kSquares];

  __device__ NarrowTile(const MathThread& thread, const Target& target)
      : row_(thread.m()),
        col_(thread.group * (kMmaN >> Gated) + Values::first(thread).n),
        rows_by_square_{col_ < target.cols ? target.rows - row_ : 0,
                        col_ + 8 < target.cols ? target.rows - row_ : 0},
        d_(rows_of(target.d)),
        residual_(rows_of(target.beside)) {
    static_assert(!C::kTransposed && C::kStrips == 1);
  }

  __device__ void load_residual(Bits& bits, int chunk) const {
#pragma unroll
    for (int i = 0; i < 2 * Values::kSquares; ++i)
      bits[i] = load_if<2>(is_inside(chunk, i), residual_.at(chunk, i), 0);
  }

  __device__ void add_residual(Values& values, const Bits& bits) const {
    const auto widen = [&](uint32_t half) {
      return std::is_same_v<T, BFloat16> ? from_bits(half << 16) : half_to_float(half);
    };
#pragma unroll
    for (int i = 0; i < Values::kSquares; ++i) values.add(i, {widen(bits[2 * i]), widen(bits[2 * i + 1])});
  }

  __device__ void store(const Values& values, int chunk) const {
#pragma unroll
    for (int i = 0; i < Values::kSquares; ++i) {
      const float2 pair = values.pairs[i];
      const uint32_t bits = pack<T>(pair.x, pair.y);
      store_if(is_inside(chunk, 2 * i), d_.at(chunk, 2 * i), static_cast<uint16_t>(bits));
      store_if(is_inside(chunk, 2 * i + 1), d_.at(chunk, 2 * i + 1), static_cast<uint16_t>(bits >> 16));
    }
  }

 private:
  // Where a value lies, relative to this thread's first value.
  __device__ static Origin offset(int chunk, int value) {
    const Origin square = Values::square(value / 2);
    return {chunk * C::kChunkRows + square.m + value % 2, square.n};
  }

  struct Rows {
    uint16_t* first;
    int stride_bytes;

    // Without the asm, the compiler takes five instructions for this multiply-add.
    __device__ uint16_t* at(int chunk, int value) const {
      uint16_t* row;
      asm("mad.wide.s32 %0, %1, %2, %3;"
          : "=l"(row)
          : "r"(stride_bytes), "r"(offset(chunk, value).m), "l"(first));
      return row + offset(chunk, value).n;
    }
  };

  __device__ Rows rows_of(const Matrix& matrix) const {
    const int stride = static_cast<int>(matrix.row_stride);
    return {static_cast<uint16_t*>(matrix.data) + int64_t{stride} * row_ + col_, 2 * stride};
  }

  __device__ bool is_inside(int chunk, int value) const {
    const Origin at = offset(chunk, value);
    return at.m < rows_by_square_[at.n / 8];
  }

  const int row_, col_;  // The position of this thread's first value.
  // The rows of d from row_ on, or 0 for a square that lies past d's last column.
  const int rows_by_square_[2];
  const Rows d_, residual_;
};

}  // namespace fp8mm::cuda::sm90

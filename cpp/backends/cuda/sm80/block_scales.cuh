// Scales that vary along k. They travel with the stages, as float32, in a ring of their own.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/sm80/ring.cuh"
#include "backends/gpu/elements.cuh"

namespace fp8mm::cuda::sm80 {

template <int Rows, int Cols, int Blocks>
struct alignas(16) StageScales {
  float a[Blocks][Rows], b[Blocks][Cols];
};

// One thread's share of copying an operand's scales, which is at most one for each stage of `Cols` columns.
template <int Rows, int Cols, int Threads>
class ScaleCopier {
  static constexpr int kBlocks = divide_up(Cols, kScaleCols);
  static_assert(kBlocks * Rows <= Threads);

 public:
  __device__ static int own_row() { return threadIdx.x % Rows; }

  // `row` is this thread's row of the operand, if it is `wanted`. The stages run from column `begin` to
  // `end`.
  __device__ ScaleCopier(const Scale& scale, int matrix, bool wanted, uint32_t row, uint32_t begin, int end)
      : type_(scale.values.type) {
    const Matrix& values = scale.values;
    const int block = threadIdx.x / Rows;
    const int64_t stride = scale.block_cols == FP8MM_WHOLE ? 0 : values.col_stride * bytes_of(type_);
    next_ = static_cast<char*>(matrix_at(values, matrix).data) +
            row / scale.block_rows * values.row_stride * bytes_of(type_) +
            (begin / kScaleCols + block) * stride;
    step_ = kBlocks * stride;
    end_ = pinned(wanted && block < kBlocks ? max(end - block * kScaleCols, 0) : 0);
  }

  // Starts copying the scales of the next stage, which begins at `col`. Those that aren't float32 have to be
  // converted, so the thread waits for them.
  __device__ void start(float (&stage)[kBlocks][Rows], uint32_t col) {
    if (col < end_) {
      float* const target = reinterpret_cast<float*>(stage) + threadIdx.x;
      if (type_ == FP8MM_FLOAT32) [[likely]] {
        start_word_copy(target, next_, true);
      } else {
        *target = load_scale(Matrix{next_, type_, 0, 0}, 0, 0);
      }
    }
    next_ += step_;
  }

 private:
  const fp8mm_type type_;
  char* next_;
  int64_t step_;
  uint32_t end_;  // The thread has a scale in the stages that begin before this column.
};

}  // namespace fp8mm::cuda::sm80

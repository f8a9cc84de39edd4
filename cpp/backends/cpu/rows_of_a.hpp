// A task's rows of a, whether they are FP8 or floats, dense or 2:4, consecutive or gathered.
//
// Kernels keep less of float32's range than a float `a` may use: bfloat16 instructions flush subnormals, and
// some decoders leave a power of two in the weights. So each such row is packed times a power of two, its
// gain, and the inverse becomes that row's scale.
#pragma once

#include "backends/cpu/slices.hpp"
#include "backends/cpu/thread_memory.hpp"

namespace fp8mm::cpu {

// A kernel that multiplies bfloat16 takes a more precise `a` as an exact sum of this many bfloat16 parts.
inline int parts_of_a(const Gemm& gemm, const GemmKernel& kernel) {
  if (kernel.packed_bytes == sizeof(float) || !is_float(gemm.a.type)) return 1;
  return gemm.a.type == FP8MM_BFLOAT16 ? 1 : gemm.a.type == FP8MM_FLOAT16 ? 2 : 3;
}

class RowsOfA {
 public:
  // Where its buffers are in a thread's memory.
  struct Buffers {
    Buffers() = default;
    Buffers(MemoryLayout& layout, const Gemm& gemm, const GemmKernel& kernel, int task_m, int packed_k);

    int task_m;
    int64_t part_bytes;
    int64_t packed, staged, gains, scales;
  };

  // `gemm` may move on to another matrix of its batch before each start().
  RowsOfA(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& row_kernels, const Buffers& buffers,
          uint8_t* memory);

  void start(Range rows);
  void pack(Stretch stretch) const;

  // Where a row, counted from the task's first, starts in a packed slice.
  uint8_t* packed(const Slice& slice, int row, int part) const {
    return packed_ + part * buffers_.part_bytes +
           (slice.offset * buffers_.task_m + row * padded(slice.k)) * kernel_.packed_bytes;
  }

  // Each row's scale at this k. `values` has room for padded(rows) floats.
  void read_scales(int64_t k, float* values) const;
  // What each row's finished sums are to be multiplied by.
  const float* final_scales() const { return scales_; }

 private:
  int64_t source(int64_t row) const;
  void choose_gain(int row);
  Codes stage(Range rows, Range k) const;

  const Gemm& gemm_;
  const GemmKernel& kernel_;
  const RowKernels& row_kernels_;
  const Buffers& buffers_;
  uint8_t *const packed_, *const staged_;
  float *const gains_, *const scales_;
  Range rows_ = {};
};

}  // namespace fp8mm::cpu

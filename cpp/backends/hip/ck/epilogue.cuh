// From a tile's sums to d. They pass through LDS one slab at a time, so that a lane stores a run of
// neighbours, and so that the code for the activations and the output types exists once, in a loop.
#pragma once

#include "backends/gpu/epilogue.cuh"
#include "backends/gpu/tiling.hpp"
#include "backends/hip/ck/mainloop.cuh"

namespace fp8mm::hip::xdl {

// The sums that a tile covers.
struct Window {
  int a_matrix, b_matrix, row, col;
  int rows, cols;
};

// The part of k that this block sums: see parts.hpp.
template <Tile kTile>
__device__ int own_part() {
  return kTile.is_for_decode() ? blockIdx.y : 0;
}

template <Tile kTile>
class Epilogue {
  static constexpr int kRun = gpu::kPacket;
  static constexpr int kRunsPerRow = kTile.n / kRun;
  static constexpr int kSlabRows = kTile.waves_m * kMfma;
  static constexpr int kSkew = 4;  // Starts each row in other banks.
  static_assert(kTile.threads() >= kTile.m && kTile.threads() >= kTile.n);
  static_assert(kTile.threads() % kRunsPerRow == 0);

 public:
  struct alignas(16) Storage {
    float sums[kSlabRows][kTile.n + kSkew];
    float a_scale[kTile.m], b_scale[kTile.n], bias[kTile.n];
  };

  // Thread i starts to load the scales of row i and column i, and the bias. They arrive during the mainloop.
  __device__ Epilogue(const Gemm& gemm, const Window& window) : window_(window) {
    const int64_t row = gpu::a_row_of(gemm, window.row + min(thread(), window.rows - 1));
    const int64_t col = gpu::b_row_of(gemm, window.col + min(thread(), window.cols - 1));
    const Matrix &a = gemm.a_scale.values, &b = gemm.b_scale.values, &bias = gemm.epilogue.bias;
    if constexpr (!kTile.has_block_scales()) {
      a_scale_ = gpu::load_scale_bits(a, window.a_matrix * a.batch_stride + row * a.row_stride);
      b_scale_ = gpu::load_scale_bits(b, window.b_matrix * b.batch_stride + col * b.row_stride);
    }
    bias_ = bias.type ? gpu::load_bits(bias.data, bias.type,
                                       window.b_matrix * bias.batch_stride + col * bias.col_stride)
                      : 0;
  }

  // Writes zeros to a tile of rows past the last group.
  __device__ static void clear(const Gemm& gemm, const Window& window) {
    const int halves = is_gated(gemm.epilogue.activation);
    if (thread() >= window.cols >> halves) return;
#pragma nounroll
    for (int row = 0; row < window.rows; ++row)
      gpu::store_float(gemm.d, window.row + row, (window.col >> halves) + thread(), 0.0f);
  }

  // `storage` may be the mainloop's LDS, and is free again afterwards.
  __device__ __forceinline__ void run(const Gemm& gemm, auto& mainloop, Storage& storage) const {
    __syncthreads();
    if (thread() < kTile.m) storage.a_scale[thread()] = widen(a_scale_, gemm.a_scale);
    if (thread() < kTile.n) {
      storage.b_scale[thread()] = widen(b_scale_, gemm.b_scale);
      storage.bias[thread()] = gpu::to_float(bias_, gemm.epilogue.bias.type);
    }
#pragma nounroll
    for (int first = 0; first < window_.rows; first += kSlabRows) {
      mainloop.visit_slab(first / kSlabRows, [&](int row, int col, ck::float4_t sums) {
        *reinterpret_cast<ck::float4_t*>(&storage.sums[row][col]) = sums;
      });
      ck::block_sync_lds();
      store_slab(gemm, storage, first);
      ck::block_sync_lds();
    }
  }

 private:
  // Hides `value` from the compiler, which would otherwise work out every test of it before the loops, and
  // run out of registers for the masks.
  __device__ static int fresh(int value) {
    asm volatile("" : "+v"(value));
    return value;
  }

  __device__ static int thread() { return fresh(threadIdx.x); }

  // Block scales are in the sums already.
  __device__ static float widen(uint32_t bits, const Scale& scale) {
    return kTile.has_block_scales() ? 1.0f : gpu::scale_to_float(bits, scale.values.type);
  }

  __device__ __forceinline__ void store_slab(const Gemm& gemm, const Storage& storage, int first) const {
    const int col = thread() % kRunsPerRow * kRun;
    if (col >= window_.cols) return;
    const int rows = min(window_.rows - first, kSlabRows), halves = is_gated(gemm.epilogue.activation);
    const int d_col = (window_.col + col) >> halves, count = min(window_.cols - col, kRun) >> halves;
#pragma nounroll
    for (int row = thread() / kRunsPerRow; row < rows; row += kTile.threads() / kRunsPerRow) {
      gpu::Packet values;
      for (int i = 0; i < kRun; ++i)
        values.at[i] = scale_sum(storage.sums[row][col + i], storage.a_scale[first + row],
                                 storage.b_scale[col + i], storage.bias[col + i]);
      const int d_row = window_.row + first + row;
      if (gpu::needs_finishing(gemm))
        values = gpu::finish_run<kRun>(gemm, values, window_.a_matrix, d_row, d_col, fresh(count));
      gpu::store_packet(gpu::matrix_at(gemm.d, window_.a_matrix + own_part<kTile>()), values, d_row, d_col,
                        count);
    }
  }

  const Window window_;
  uint32_t a_scale_ = 0, b_scale_ = 0, bias_;
};

}  // namespace fp8mm::hip::xdl

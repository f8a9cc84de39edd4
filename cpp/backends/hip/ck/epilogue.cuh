// From a tile's sums to d. They pass through LDS one slab at a time, so that a lane stores a run of
// neighbours, and so that the code for the three output types exists once, in a loop.
#pragma once

#include "backends/gpu/elements.cuh"
#include "backends/hip/ck/mainloop.cuh"

namespace fp8mm::hip::xdl {

// The part of d that a tile covers.
struct Window {
  int64_t matrix, row, col;
  int rows, cols;
};

template <Tile kTile>
class Epilogue {
  static constexpr int kRun = 8;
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

  // Thread i starts to load the factors of row i and column i. They arrive during the mainloop.
  __device__ Epilogue(const Gemm& gemm, const Window& window) : window_(window) {
    const int64_t row = window.row + min(thread(), window.rows - 1);
    const int64_t col = window.col + min(thread(), window.cols - 1);
    a_scale_ = load(gemm.a_scale.values, row * gemm.a_scale.values.row_stride);
    b_scale_ = load(gemm.b_scale.values, col * gemm.b_scale.values.row_stride);
    bias_ = gemm.epilogue.bias.type ? load(gemm.epilogue.bias, col * gemm.epilogue.bias.col_stride) : 0;
  }

  // `storage` may be the mainloop's LDS, and is free again afterwards.
  __device__ __forceinline__ void run(const Gemm& gemm, Mainloop<kTile>& mainloop, Storage& storage) const {
    __syncthreads();
    if (thread() < kTile.m) storage.a_scale[thread()] = gpu::to_float(a_scale_, gemm.a_scale.values.type);
    if (thread() < kTile.n) {
      storage.b_scale[thread()] = gpu::to_float(b_scale_, gemm.b_scale.values.type);
      storage.bias[thread()] = gpu::to_float(bias_, gemm.epilogue.bias.type);
    }
#pragma nounroll
    for (int first = 0; first < window_.rows; first += kSlabRows) {
      mainloop.visit_slab(first / kSlabRows, [&](int row, int col, ck::float4_t sums) {
        *reinterpret_cast<ck::float4_t*>(&storage.sums[row][col]) = sums;
      });
      ck::block_sync_lds();
      store_slab(gemm.d, storage, first);
      ck::block_sync_lds();
    }
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }

  __device__ uint32_t load(const Matrix& matrix, int64_t index) const {
    return gpu::load_bits(matrix.data, matrix.type, window_.matrix * matrix.batch_stride + index);
  }

  __device__ __forceinline__ void store_slab(const Matrix& d, const Storage& storage, int first) const {
    const int col = thread() % kRunsPerRow * kRun;
    if (col >= window_.cols) return;
    const int rows = min(window_.rows - first, kSlabRows);
#pragma nounroll
    for (int row = thread() / kRunsPerRow; row < rows; row += kTile.threads() / kRunsPerRow) {
      float values[kRun];
      for (int i = 0; i < kRun; ++i) {
        const float scaled = storage.sums[row][col + i] * storage.a_scale[first + row];
        values[i] = fmaf(scaled, storage.b_scale[col + i], storage.bias[col + i]);
      }
      gpu::with_float_type(d.type, [&]<class T>(T) { store_run<T>(d, values, first + row, col); });
    }
  }

  template <class T>
  __device__ __forceinline__ void store_run(const Matrix& d, const float (&values)[kRun], int row,
                                            int col) const {
    struct alignas(16) Run {
      T values[kRun];
    } run;
    for (int i = 0; i < kRun; ++i) run.values[i] = gpu::from_float<T>(values[i]);
    T* target = gpu::element<T>(d, window_.row + row, window_.col + col) + window_.matrix * d.batch_stride;
    const int count = window_.cols - col;
    if (count >= kRun && d.col_stride == 1 && reinterpret_cast<uintptr_t>(target) % alignof(Run) == 0) {
      *reinterpret_cast<Run*>(target) = run;
      return;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i, target += d.col_stride) {
      if (i < count) *target = run.values[i];
    }
  }

  const Window window_;
  uint32_t a_scale_, b_scale_, bias_;
};

}  // namespace fp8mm::hip::xdl

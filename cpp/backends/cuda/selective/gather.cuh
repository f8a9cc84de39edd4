// Copies a bundle of needed columns, of b and of a, into a stage of shared memory that belongs to one warp.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/mma.cuh"
#include "backends/cuda/selective/needed.cuh"

namespace fp8mm::cuda::selective {

// A bundle is four quads, each of four neighbours in the list. A lane multiplies the quad lane % 4.
inline constexpr int kQuad = 4, kBundleCols = kQuad * kQuad;

template <int Rows>
struct Stage {
  // By column of a quad, quad and run. The runs of quad q are swizzled by 2q, which avoids bank conflicts.
  Run b[kQuad][kQuad][kLineRuns];
  // A lane's own elements of a, for every eighth row. No copy is smaller than a word, so these are the
  // aligned words around them.
  Run a[Rows / kMmaCols][kWarpThreads];
};

template <int Rows>
class Gatherer {
 public:
  __device__ Gatherer(const Gemm& gemm, const Tile& tile, uint32_t first_col, const Needed& needed, int count)
      : gemm_(gemm), tile_(tile), first_col_(first_col), needed_(needed), count_(count) {}

  __device__ bool has(int bundle) const { return bundle * kBundleCols < count_; }

  // Zeros stand for what lies past the list or the matrices.
  __device__ void start(int bundle, Stage<Rows>& stage) const {
    if (has(bundle)) start_b(bundle, stage), start_a(bundle, stage);
    close_copy_group();
  }

  __device__ static Run b_run(const Stage<Rows>& stage, int i) {
    const int quad = lane_index() % kQuad;
    return stage.b[i][quad][lane_index() / kQuad ^ 2 * quad];
  }

  // This lane's elements of a, each in the low bits of a word.
  __device__ Run a_bits(int bundle, const Stage<Rows>& stage, int octet) const {
    const Quad quad = read_quad(bundle, lane_index() % kQuad);
    Run bits = stage.a[octet][lane_index()];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) bits.words[i] >>= a_address(octet, quad.cols[i]) % 4 * 8;
    return bits;
  }

 private:
  struct Quad {
    uint32_t cols[kQuad];
    int count;
  };

  __device__ Quad read_quad(int bundle, int index) const {
    const int first = bundle * kBundleCols + index * kQuad;
    const ushort4 offsets = *reinterpret_cast<const ushort4*>(needed_.offsets + first);
    return {{first_col_ + offsets.x, first_col_ + offsets.y, first_col_ + offsets.z, first_col_ + offsets.w},
            count_ - first};
  }

  __device__ static int a_row(int octet) { return octet * kMmaCols + lane_index() / kQuad; }

  __device__ uintptr_t a_address(int octet, uint32_t col) const {
    const int bytes = bytes_of(gemm_.a.type);
    const int64_t row = int64_t{tile_.first_row} + a_row(octet);
    return reinterpret_cast<uintptr_t>(gemm_.a.data) + row * (gemm_.a.row_stride * bytes) +
           col * (gemm_.a.col_stride * bytes);
  }

  __device__ void start_a(int bundle, Stage<Rows>& stage) const {
    const Quad quad = read_quad(bundle, lane_index() % kQuad);
#pragma unroll
    for (int octet = 0; octet < Rows / kMmaCols; ++octet) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const uintptr_t address = a_address(octet, quad.cols[i]);
        start_word_copy(&stage.a[octet][lane_index()].words[i],
                        reinterpret_cast<void*>(address & ~uintptr_t{3}),
                        i < quad.count && a_row(octet) < tile_.rows);
      }
    }
  }

  // Eight neighbouring lanes read one column's line.
  __device__ void start_b(int bundle, Stage<Rows>& stage) const {
    const int index = lane_index() / kLineRuns, run = lane_index() % kLineRuns;
    const Matrix columns{gemm_.b.data, gemm_.b.type, gemm_.b.col_stride, 1};
    const int64_t n = int64_t{tile_.first_n} + run * kRunBytes;
    const Quad quad = read_quad(bundle, index);
    if ((reinterpret_cast<uintptr_t>(columns.data) | columns.row_stride | gemm_.n) % kRunBytes == 0) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        start_copy(&stage.b[i][index][run ^ 2 * index], element<uint8_t>(columns, quad.cols[i], n),
                   i < quad.count && n < gemm_.n);
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kQuad; ++i) {
      const uint32_t col = first_col_ + needed_.offsets[bundle * kBundleCols + index * kQuad + i];
      stage.b[i][index][run ^ 2 * index] =
          i < quad.count ? load_run(columns, gemm_.k, gemm_.n, col, n) : Run{};
    }
  }

  const Gemm& gemm_;
  const Tile& tile_;
  const uint32_t first_col_;
  const Needed& needed_;
  const int count_;
};

}  // namespace fp8mm::cuda::selective

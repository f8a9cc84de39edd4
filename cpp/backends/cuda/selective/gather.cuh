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
  // Indexed by column of a quad, quad and run. The runs of quad q are swizzled by 2q, which avoids bank
  // conflicts.
  Run b[kQuad][kQuad][kLineRuns];
  // A lane's own elements of a, for every eighth row. No copy is smaller than a word, so these are the
  // aligned words around them.
  Run a[Rows / kMmaCols][kWarpThreads];
};

__host__ __device__ inline bool has_aligned_columns(const Gemm& gemm) {
  return (reinterpret_cast<uintptr_t>(gemm.b.data) | gemm.b.col_stride | gemm.n) % kRunBytes == 0;
}

template <int Rows, class Bits>
class Gatherer {
 public:
  __device__ Gatherer(const Gemm& gemm, const Tile& tile, uint32_t first_col, const Needed& needed, int count)
      : gemm_(gemm),
        tile_(tile),
        needed_(needed),
        count_(count),
        a_(reinterpret_cast<uintptr_t>(element<Bits>(gemm.a, tile.first_row + a_row(0), first_col))),
        a_last_word_(reinterpret_cast<uintptr_t>(element<Bits>(gemm.a, gemm.a.row_stride > 0 ? gemm.m - 1 : 0,
                                                               gemm.a.col_stride > 0 ? gemm.k - 1 : 0)) &
                     ~uintptr_t{3}),
        b_(element<uint8_t>(gemm.b, 0, first_col) + tile.first_n + lane_index() % kLineRuns * kRunBytes) {}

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
    Run bits = stage.a[octet][lane_index()];
    if constexpr (sizeof(Bits) < 4) {
      const Quad quad = read_quad(bundle, lane_index() % kQuad);
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        bits.words[i] = __funnelshift_r(bits.words[i], 0, 8 * a_address(octet, quad.offsets[i]));
    }
    return bits;
  }

 private:
  struct Quad {
    uint32_t offsets[kQuad];
    int count;
  };

  __device__ Quad read_quad(int bundle, int index) const {
    const int first = bundle * kBundleCols + index * kQuad;
    const uint2 pairs = *reinterpret_cast<const uint2*>(needed_.offsets + first);
    return {{pairs.x & 0xFFFF, pairs.x >> 16, pairs.y & 0xFFFF, pairs.y >> 16}, count_ - first};
  }

  __device__ static uint32_t a_row(int octet) { return octet * kMmaCols + lane_index() / kQuad; }

  __device__ uintptr_t a_address(int octet, uint32_t offset) const {
    return a_ + octet * kMmaCols * sizeof(Bits) * gemm_.a.row_stride +
           offset * (sizeof(Bits) * gemm_.a.col_stride);
  }

  __device__ void start_a(int bundle, Stage<Rows>& stage) const {
    const Quad quad = read_quad(bundle, lane_index() % kQuad);
#pragma unroll
    for (int octet = 0; octet < Rows / kMmaCols; ++octet) {
      const int count = a_row(octet) < tile_.rows ? quad.count : 0;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const uintptr_t address = a_address(octet, quad.offsets[i]), word = address & ~uintptr_t{3};
        uint32_t& target = stage.a[octet][lane_index()].words[i];
        if (sizeof(Bits) < 4 && i < count && word == a_last_word_) {
          // The array may end inside this word.
          target = uint32_t{*reinterpret_cast<const Bits*>(address)} << 8 * (address - word);
        } else {
          start_word_copy(&target, reinterpret_cast<void*>(word), i < count);
        }
      }
    }
  }

  // Eight neighbouring lanes read one column's line.
  __device__ void start_b(int bundle, Stage<Rows>& stage) const {
    const int index = lane_index() / kLineRuns, run = lane_index() % kLineRuns;
    const int bytes = static_cast<int>(gemm_.n) - tile_.first_n - run * kRunBytes;
    const Quad quad = read_quad(bundle, index);
    const int count = bytes > 0 ? quad.count : 0;
    if (has_aligned_columns(gemm_)) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        start_copy(&stage.b[i][index][run ^ 2 * index], b_ + quad.offsets[i] * gemm_.b.col_stride, i < count);
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kQuad; ++i) {
      uint8_t* source = b_ + needed_.offsets[bundle * kBundleCols + index * kQuad + i] * gemm_.b.col_stride;
      stage.b[i][index][run ^ 2 * index] =
          load_run({source, gemm_.b.type, 0, 1}, 1, i < count ? bytes : 0, 0, 0);
    }
  }

  const Gemm& gemm_;
  const Tile& tile_;
  const Needed& needed_;
  const int count_;
  // a_ and b_ are this lane's addresses in the round's first column.
  const uintptr_t a_;
  const uintptr_t a_last_word_;  // The aligned word that holds a's highest address.
  uint8_t* const b_;
};

}  // namespace fp8mm::cuda::selective

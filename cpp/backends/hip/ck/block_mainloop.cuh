// One tile's sums with scales that vary along k. CK's pipelines keep their sums to themselves until the end,
// so this is a loop of our own over the same copier and the same layout in LDS.
//
// A step of k is one block of scales. Thread i brings the step's scales of row i and column i to LDS with the
// operands. The waves multiply the step from zero, and add it to their sums with those scales.
#pragma once

#include "backends/gpu/elements.cuh"
#include "backends/gpu/tiling.hpp"
#include "backends/hip/ck/mainloop.cuh"

namespace fp8mm::hip::xdl {

// The scales of one row of a or b, as they are stored.
class ScaleRow {
 public:
  __device__ ScaleRow(const Scale& scale, int matrix, uint32_t row)
      : values_(gpu::matrix_at(scale.values, matrix)),
        step_(scale.block_cols == FP8MM_WHOLE ? 0 : scale.values.col_stride) {
    values_.data = static_cast<char*>(values_.data) +
                   row / scale.block_rows * values_.row_stride * bytes_of(values_.type);
  }

  __device__ uint32_t load(int block) const { return gpu::load_scale_bits(values_, block * step_); }
  __device__ float widen(uint32_t bits) const { return gpu::scale_to_float(bits, values_.type); }

 private:
  Matrix values_;
  const int64_t step_;
};

template <Tile kTile>
class BlockMainloop {
  using A = Stage<kTile, kTile.m, kTile.waves_m>;
  using B = Stage<kTile, kTile.n, kTile.waves_n>;
  static constexpr int kInFlight = kTile.is_for_decode() ? 4 : 1;  // Steps that wait in registers.
  static_assert(kTile.k == kScaleCols);

 public:
  struct Storage {
    alignas(kPacket) char a[kTile.m * kTile.k], b[kTile.n * kTile.k];
    alignas(ck::float4_t) float a_scale[kTile.m], b_scale[kTile.n];
  };

  // All threads of the block must call this. `first_k` is the column of the whole problem at which `a` and
  // `b` start, and is needed to find their scales.
  __device__ __forceinline__ void run(const Rows& a, auto a_source, const ScaleRow& a_scales, const Rows& b,
                                      auto b_source, const ScaleRow& b_scales, int first_k, Storage& lds) {
    if (a.k == 0) return;
    const int steps = (a.k - 1) / kTile.k + 1;
    Copier<kTile, kTile.m, kInFlight> a_copier(a, a_source);
    Copier<kTile, kTile.n, kInFlight> b_copier(b, b_source);
    auto a_lds = A::buffer(reinterpret_cast<Code*>(lds.a));
    auto b_lds = B::buffer(reinterpret_cast<Code*>(lds.b));
    uint32_t a_bits[kInFlight], b_bits[kInFlight];
    const auto fetch = [&](auto buffer, int step) {
      a_copier.RunRead(a, nullptr, buffer), a_copier.MoveSrcSliceWindow(a, kTile.k);
      b_copier.RunRead(b, nullptr, buffer), b_copier.MoveSrcSliceWindow(b, kTile.k);
      const int block = first_k / kScaleCols + min(step, steps - 1);
      a_bits[buffer] = a_scales.load(block), b_bits[buffer] = b_scales.load(block);
    };
    ck::static_for<0, kInFlight, 1>{}([&](auto buffer) { fetch(buffer, buffer); });
#pragma nounroll
    for (int first = 0; first < steps; first += kInFlight) {
      ck::static_for<0, kInFlight, 1>{}([&](auto buffer) {
        if (first + buffer >= steps) return;
        ck::block_sync_lds();
        a_copier.RunWrite(A::by_packet(), a_lds, buffer);
        b_copier.RunWrite(B::by_packet(), b_lds, buffer);
        int thread = threadIdx.x;
        // Without this, the masks of the two tests below would each keep scalar registers.
        asm volatile("" : "+v"(thread));
        if (thread < kTile.m) lds.a_scale[thread] = a_scales.widen(a_bits[buffer]);
        if (thread < kTile.n) lds.b_scale[thread] = b_scales.widen(b_bits[buffer]);
        ck::block_sync_lds();
        fetch(buffer, first + buffer + kInFlight);
        add_step(lds);
      });
    }
  }

  // See Mainloop::visit_slab().
  template <class Visit>
  __device__ __forceinline__ void visit_slab(int slab, Visit visit) {
    ck::static_for<0, kTile.repeats_m(), 1>{}([&](auto i) {
      if (i != slab) return;
#pragma unroll
      for (int j = 0; j < kTile.repeats_n(); ++j)
        visit(first_row(0) + lane() % kMfma, own_col(j), sums_[i][j]);
    });
  }

 private:
  // A lane's quarter of one row's step. Both operands take the same order along k, so it need not be the
  // instruction's.
  using Quarter = int32_t __attribute__((ext_vector_type(8)));

  __device__ static int lane() { return threadIdx.x % kWave; }
  __device__ static int first_row(int i) {
    return (i * kTile.waves_m + threadIdx.x / kWave / kTile.waves_n) * kMfma;
  }
  __device__ static int first_col(int j) {
    return (j * kTile.waves_n + threadIdx.x / kWave % kTile.waves_n) * kMfma;
  }
  __device__ static int own_col(int j) { return first_col(j) + lane() / kMfma * 4; }

  template <class Operand>
  __device__ static Quarter read(const char* rows, int first) {
    using Packet = int32_t __attribute__((ext_vector_type(4), may_alias));
    const auto packet = [&](int index) {
      const int offset =
          Operand::by_packet().CalculateOffset(ck::make_multi_index(index, first + lane() % kMfma, 0));
      return *reinterpret_cast<const Packet*>(rows + offset);
    };
    Quarter quarter;
    quarter.lo = packet(lane() / kMfma), quarter.hi = packet(lane() / kMfma + kWave / kMfma);
    return quarter;
  }

  __device__ static ck::float4_t multiply(Quarter b, Quarter a) {
    ck::float4_t sums = {};
#if defined(__gfx950__)
    sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(b, a, sums, 0, 0, 0, 0, 0, 0);
#else
    using Longs = long __attribute__((ext_vector_type(4)));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums = __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(__builtin_bit_cast(Longs, b)[i],
                                                        __builtin_bit_cast(Longs, a)[i], sums, 0, 0, 0);
#endif
    return sums;
  }

  __device__ __forceinline__ void add_step(const Storage& lds) {
    Quarter a[kTile.repeats_m()];
    float a_scales[kTile.repeats_m()];
#pragma unroll
    for (int i = 0; i < kTile.repeats_m(); ++i) {
      a[i] = read<A>(lds.a, first_row(i));
      a_scales[i] = lds.a_scale[first_row(i) + lane() % kMfma];
    }
#pragma unroll
    for (int j = 0; j < kTile.repeats_n(); ++j) {
      const Quarter b = read<B>(lds.b, first_col(j));
#pragma unroll
      for (int i = 0; i < kTile.repeats_m(); ++i) {
        const ck::float4_t step = multiply(b, a[i]);
#pragma unroll
        for (int e = 0; e < 4; ++e)
          sums_[i][j][e] = scale_sum(step[e], a_scales[i], lds.b_scale[own_col(j) + e], sums_[i][j][e]);
      }
    }
  }

  ck::float4_t sums_[kTile.repeats_m()][kTile.repeats_n()] = {};
};

}  // namespace fp8mm::hip::xdl

// Scales a warp group's sums, adds the bias and writes d, in whichever type the call asks for.
// A thread's sums run along m, while d runs along n. Narrow tiles store them as they are, for the least
// latency. Wide ones transpose each chunk into a slot of shared memory, and TMA writes it out while the group
// moves on. Where TMA can't address d, the group's threads empty the slot instead.
#pragma once

#include <cute/arch/copy_sm90.hpp>

#include "backends/cuda/elements.cuh"
#include "backends/cuda/sm90/exchange.cuh"

namespace fp8mm::cuda::sm90 {

// One predicated instruction. From an `if`, the compiler makes a branch with the address arithmetic inside.
template <class T>
__device__ void store_if(bool condition, T* address, T value) {
  if constexpr (sizeof(T) == 2) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{condition}),
                 "l"(address), "h"(reinterpret_cast<uint16_t&>(value)));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(int{condition}),
                 "l"(address), "f"(value));
  }
}

template <class C>
class Epilogue {
 public:
  __device__ Epilogue(const Block<C>& block, const MathThread& thread) : block_(block), thread_(thread) {}

  __device__ void write(const typename C::Sums& sums, const Exchange<C>& exchange) {
    block_.control().scales_full.wait(phase_);
    phase_ ^= 1;
    // The tensor cores idle meanwhile, so the usual case gets code of its own, free of branches.
    const bool plain = block_.plan.cluster.split == 1 && (!C::kStaged || block_.params.d_mapped);
    with_float_type(block_.params.d.type, [&]<class T>(T) {
      plain ? write_as<T, true>(sums, exchange) : write_as<T, false>(sums, exchange);
    });
    block_.control().scales_empty.arrive();
  }

 private:
  static constexpr int kWarpCols = kMmaN / kGroupWarps;
  template <class T>
  static constexpr unsigned kBoxCols = kSwizzleBytes / sizeof(T);
  template <class T>
  static constexpr int kBoxes = kMmaN / kBoxCols<T>;

  // This thread's first row within a band, and its first column within a strip.
  __device__ int row() const { return 2 * (thread_.lane % 4); }
  __device__ int col() const { return kWarpCols * thread_.warp + thread_.lane / 4; }

  template <class T, bool Plain>
  __device__ void write_as(const typename C::Sums& sums, const Exchange<C>& exchange) {
    const Control<C>& control = block_.control();
    const Target target = control.target;
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip) {
      const int first_col = (thread_.group * C::kStrips + strip) * kMmaN, n = first_col + col();
      const float2 b_scale{control.b_scale[n], control.b_scale[n + 8]},
          bias{control.bias[n], control.bias[n + 8]};
#pragma unroll
      for (int chunk = 0; chunk < C::kChunks; ++chunk) {
        if (!Plain && !exchange.owns(chunk)) continue;
        const Origin at{chunk * C::kChunkRows, first_col};
        float2 a_scales[C::kChunkBands];
#pragma unroll
        for (int band = 0; band < C::kChunkBands; ++band) {
          a_scales[band] =
              *reinterpret_cast<const float2*>(&control.a_scale[at.m + band * kBandRows + row()]);
        }
        typename C::Chunk values;
        if constexpr (!Plain) exchange.total(sums, strip, chunk, values);
#pragma unroll
        for (int band = 0; band < C::kChunkBands; ++band) {
          const float4 sum = Plain ? C::band(sums, strip, chunk, band) : values[band];
          const float2 a_scale = a_scales[band];
          values[band] = {
              fmaf(sum.x * a_scale.x, b_scale.x, bias.x), fmaf(sum.y * a_scale.y, b_scale.x, bias.x),
              fmaf(sum.z * a_scale.x, b_scale.y, bias.y), fmaf(sum.w * a_scale.y, b_scale.y, bias.y)};
        }
        if constexpr (!C::kStaged) {
          store_direct<T>(values, target, at);
        } else if (Plain || block_.params.d_mapped) {
          hand_to_courier<T>(values);
        } else {
          store_through_slot<T>(values, at);
        }
      }
    }
  }

  template <class T>
  __device__ void store_direct(const typename C::Chunk& values, const Target& target, Origin at) const {
    const int m = at.m + row(), n = at.n + col();
    T* first = element<T>(target.d, row(), n);
    const auto put = [&](int down, int across, float value) {
      T* address = first + (at.m + down) * target.d.row_stride + across * target.d.col_stride;
      store_if(m + down < target.rows && n + across < target.cols, address, from_float<T>(value));
    };
#pragma unroll
    for (int band = 0; band < C::kChunkBands; ++band) {
      put(band * kBandRows, 0, values[band].x);
      put(band * kBandRows + 1, 0, values[band].y);
      put(band * kBandRows, 8, values[band].z);
      put(band * kBandRows + 1, 8, values[band].w);
    }
  }

  template <class T>
  __device__ uint8_t* slot() const {
    return block_.slot(cursor_.stage, sizeof(T)) + thread_.group * kBoxes<T> * C::kBoxBytes;
  }

  template <class T>
  __device__ void hand_to_courier(const typename C::Chunk& values) {
    Control<C>& control = block_.control();
    control.slot_empty[cursor_.stage].wait(cursor_.phase ^ 1);
    fill<T>(slot<T>(), values);
    cute::tma_store_fence();
    control.slot_full[cursor_.stage].arrive();
    cursor_.advance(block_.plan.slots);
  }

  // Each warp reads back only its own columns.
  template <class T>
  __device__ void store_through_slot(const typename C::Chunk& values, Origin at) const {
    const Target target = block_.control().target;
    fill<T>(slot<T>(), values);
    __syncwarp();
    constexpr int kRowsAtOnce = kWarpThreads / kWarpCols;
    const int first_row = thread_.lane / kWarpCols, col = kWarpCols * thread_.warp + thread_.lane % kWarpCols;
    const int rows = at.n + col < target.cols ? target.rows - at.m : 0;
    const int64_t step = kRowsAtOnce * target.d.row_stride;
    T* address = element<T>(target.d, at.m + first_row, at.n + col);
#pragma unroll 1
    for (int band = 0; band < C::kChunkBands; ++band) {
      T column[kBandRows / kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < kBandRows / kRowsAtOnce; ++i) {
        column[i] = in_slot<T>(slot<T>(), first_row + i * kRowsAtOnce, col)[band * kBandRows * kBoxCols<T>];
      }
#pragma unroll
      for (int i = 0; i < kBandRows / kRowsAtOnce; ++i, address += step) {
        store_if(band * kBandRows + first_row + i * kRowsAtOnce < rows, address, column[i]);
      }
    }
    __syncwarp();
  }

  template <class T>
  __device__ static T* in_slot(uint8_t* slot, unsigned row, unsigned col) {
    constexpr unsigned kPerUnit = 16 / sizeof(T);
    uint8_t* unit = slot + col / kBoxCols<T> * C::kBoxBytes + swizzled(row, col % kBoxCols<T> / kPerUnit);
    return reinterpret_cast<T*>(unit) + col % kPerUnit;
  }

  template <class T>
  __device__ void fill(uint8_t* slot, const typename C::Chunk& values) const {
    constexpr int kBand = kBandRows * kBoxCols<T>;
    if constexpr (sizeof(T) == 2) {
      static_assert(C::kChunkBands % 2 == 0);
      const unsigned lane = thread_.lane;
      T* target = in_slot<T>(slot, lane / 16 * kBandRows + lane % 8, kWarpCols * thread_.warp + (lane & 8));
#pragma unroll
      for (int band = 0; band < C::kChunkBands; band += 2) {
        const float4 upper = values[band], lower = values[band + 1];
        cute::SM90_U16x8_STSM_T::copy(pack<T>(upper.x, upper.y), pack<T>(upper.z, upper.w),
                                      pack<T>(lower.x, lower.y), pack<T>(lower.z, lower.w),
                                      *reinterpret_cast<cute::uint128_t*>(target + band * kBand));
      }
    } else {
#pragma unroll
      for (int band = 0; band < C::kChunkBands; ++band) {
        in_slot<T>(slot, row(), col())[band * kBand] = values[band].x;
        in_slot<T>(slot, row() + 1, col())[band * kBand] = values[band].y;
        in_slot<T>(slot, row(), col() + 8)[band * kBand] = values[band].z;
        in_slot<T>(slot, row() + 1, col() + 8)[band * kBand] = values[band].w;
      }
    }
  }

  const Block<C>& block_;
  const MathThread& thread_;
  uint32_t phase_ = 0;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

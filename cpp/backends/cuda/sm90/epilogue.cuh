// Scales a warp group's sums, adds the bias and writes d, in whichever type the call asks for.
// Narrow tiles store their values as they are. Wide ones lay each chunk out in a slot of shared memory, and
// the courier has TMA write it while the group moves on.
#pragma once

#include "backends/cuda/sm90/exchange.cuh"
#include "backends/cuda/sm90/stores.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class Epilogue {
 public:
  __device__ Epilogue(const Block<C>& block, const MathThread& thread) : block_(block), thread_(thread) {}

  __device__ void write(const typename C::Sums& sums, const Exchange<C>& exchange) {
    Control<C>& control = block_.control();
    control.scales_full.wait(phase_);
    phase_ ^= 1;
    const fp8mm_type type = block_.params.d.type;
    const bool whole_tile_mapped = control.target.mapped_rows >= C::in_d({C::kM, C::kN}).row;
    if (block_.plan.cluster.split == 1 && (!C::kStaged || whole_tile_mapped)) {
      // The tensor cores idle meanwhile, so the usual case gets code of its own, free of branches.
      with_float_type(type, [&]<class T>(T) {
        for_each_chunk([&](int strip, int chunk, Origin at) {
          typename C::Chunk values;
#pragma unroll
          for (int band = 0; band < C::kChunkBands; ++band) values[band] = C::band(sums, strip, chunk, band);
          scale(values, at);
          store<T>(values, at, true);
        });
      });
    } else {
      for_each_chunk([&](int strip, int chunk, Origin at) {
        if (!exchange.owns(chunk)) return;
        typename C::Chunk values;
        exchange.total(sums, strip, chunk, values);
        scale(values, at);
        const bool mapped = C::in_d(at).row + C::kChunkRows <= control.target.mapped_rows;
        with_float_type(type, [&]<class T>(T) { store<T>(values, at, mapped); });
      });
    }
    control.scales_empty.arrive();
  }

 private:
  template <class Body>
  __device__ __forceinline__ void for_each_chunk(Body&& body) const {
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip) {
#pragma unroll
      for (int chunk = 0; chunk < C::kChunks; ++chunk) {
        body(strip, chunk,
             Origin{chunk * C::kChunkRows, static_cast<int>(thread_.group * C::kStrips + strip) * kMmaN});
      }
    }
  }

  // The activations' scale comes first, also when they are b.
  __device__ void scale(typename C::Chunk& values, Origin at) const {
    const Control<C>& control = block_.control();
    const auto along_n = [&](const float* vector) {
      return float2{vector[at.n + thread_.n()], vector[at.n + thread_.n() + 8]};
    };
    const float2 b = along_n(control.b_scale);
#pragma unroll
    for (int band = 0; band < C::kChunkBands; ++band) {
      const auto along_m = [&](const float* vector) {
        return *reinterpret_cast<const float2*>(vector + at.m + band * kBandRows + thread_.m());
      };
      const float2 a = along_m(control.a_scale);
      const float4 sum = values[band];
      if constexpr (C::kTransposed) {
        const float2 bias = along_m(control.bias);
        values[band] = {fmaf(sum.x * b.x, a.x, bias.x), fmaf(sum.y * b.x, a.y, bias.y),
                        fmaf(sum.z * b.y, a.x, bias.x), fmaf(sum.w * b.y, a.y, bias.y)};
      } else {
        const float2 bias = along_n(control.bias);
        values[band] = {fmaf(sum.x * a.x, b.x, bias.x), fmaf(sum.y * a.y, b.x, bias.x),
                        fmaf(sum.z * a.x, b.y, bias.y), fmaf(sum.w * a.y, b.y, bias.y)};
      }
    }
  }

  template <class T>
  __device__ void store(const typename C::Chunk& values, Origin at, bool mapped) {
    Control<C>& control = block_.control();
    if constexpr (C::kStaged) {
      const Patch<C, T> patch{block_.slot(cursor_.stage, sizeof(T)) +
                              thread_.group * C::kChunkRows * kMmaN * sizeof(T)};
      control.slot_empty[cursor_.stage].wait(cursor_.phase ^ 1);
      patch.fill(values, thread_);
      if (!mapped) patch.copy_out(thread_, Target(control.target), C::in_d(at));
      cute::tma_store_fence();
      control.slot_full[cursor_.stage].arrive();
      cursor_.advance(block_.plan.slots);
    } else {
      store_direct<C, T>(values, thread_, Target(control.target), at);
    }
  }

  const Block<C>& block_;
  const MathThread& thread_;
  uint32_t phase_ = 0;
  Cursor cursor_;
};

}  // namespace fp8mm::cuda::sm90

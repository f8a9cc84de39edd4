// Block scales. Warps of their own run ahead along k and leave the product of the two scales in shared
// memory, for each slice and each row of the activations, so that promoting a partial sum is one fused
// multiply-add. A tile's weights lie within one block. Scales may have any type and strides.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90/walk.cuh"

namespace fp8mm::cuda::sm90 {

// One warp's part of a run of slices. A lane keeps to one slice, and so to one scale of the weights. Its
// loads queue behind TMA's, so they all start at once, and before the buffer is free.
template <class C>
class FactorPart {
 public:
  __device__ FactorPart(const Params& params, const Work& work, int first_slice, int warp, int lane)
      : params_(params), slice_(lane % kRunSlices), row_(warp * kRows + lane / kRunSlices) {
    static_assert(kSliceK % C::in_d({C::kM, C::kN}).col == 0);
    const Matrix &rows = params.activation_scale, &blocks = params.weight_scale;
    const Place first = C::in_d(work.at);
    const int slice = first_slice + slice_, row = first.row + row_;
    const bool inside = slice < params.slices && first.col < C::in_d({params.a.rows, params.b.rows}).col;
    const auto index = [&](const Matrix& scale, int scale_row) {
      return work.matrix * scale.batch_stride + scale_row * scale.row_stride + slice * scale.col_stride;
    };
    FloatReader(blocks.data, blocks.type, index(blocks, first.col / kSliceK), 0).read(block_bits_, 0, inside);
    FloatReader(rows.data, rows.type, index(rows, row), kRowsAtOnce * rows.row_stride)
        .read(row_bits_, kRowsAtOnce, inside ? work.end_row - row : 0);
  }

  __device__ void store(float (&factors)[kRunSlices][C::kFactorPitch]) const {
    const float block_scale = to_float(block_bits_[0], params_.weight_scale.type);
    with_float_type(params_.activation_scale.type, [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
        factors[slice_][row_ + i * kRowsAtOnce] =
            static_cast<float>(reinterpret_cast<const T&>(row_bits_[i])) * block_scale;
      }
    });
  }

 private:
  static constexpr int kRows = C::in_d({C::kM, C::kN}).row / C::kFactorWarps,
                       kRowsAtOnce = kWarpThreads / kRunSlices;

  const Params& params_;
  const int slice_, row_;
  uint32_t block_bits_[1], row_bits_[kRows / kRowsAtOnce];
};

// Run by each of the kFactorWarps warps.
template <class C>
__device__ void make_factors(const Block<C>& block, int warp, int lane) {
  Control<C>& control = block.control();
  Walk<C> walk(block);
  Cursor cursor;
  block.join();
  for (walk.await_groups(); !walk.done(); walk.advance()) {
    const Work work = walk.work();
    wait_for_previous_kernel();
#pragma unroll 1
    for (int slice = 0; slice < walk.k_tiles() * C::kSlices; slice += kRunSlices, cursor.advance(2)) {
      const FactorPart<C> part(block.params, work, block.first_k_tile() * C::kSlices + slice, warp, lane);
      control.factors_empty[cursor.stage].wait(cursor.phase ^ 1);
      part.store(control.factors[cursor.stage]);
      control.factors_full[cursor.stage].arrive();
    }
  }
}

// The factors of one thread's sums in one slice: its two rows of b, or its pair of a's rows in each band.
template <class C>
struct SliceFactors {
  float2 pairs[C::kTransposed ? 1 : C::kM / kBandRows];

  __device__ float of(int sum) const {
    if constexpr (C::kTransposed) return sum % 4 < 2 ? pairs[0].x : pairs[0].y;
    return sum % 2 ? pairs[sum / 4].y : pairs[sum / 4].x;
  }
};

// A multiplying thread's end of the two buffers.
template <class C>
class Factors {
 public:
  __device__ Factors(const Block<C>& block, const MathThread& thread)
      : control_(block.control()), thread_(thread) {}

  __device__ void begin(int k_tile) {
    slice_ = k_tile * C::kSlices % kRunSlices;
    if (slice_ == 0) control_.factors_full[cursor_.stage].wait(cursor_.phase);
  }

  __device__ SliceFactors<C> read(int strip, int slice) const {
    const float* factors = control_.factors[cursor_.stage][slice_ + slice];
    SliceFactors<C> result;
    if constexpr (C::kTransposed) {
      factors += (thread_.group * C::kStrips + strip) * kMmaN + thread_.n();
      result.pairs[0] = {factors[0], factors[8]};
    } else {
#pragma unroll
      for (int band = 0; band < C::kM / kBandRows; ++band) {
        result.pairs[band] = *reinterpret_cast<const float2*>(factors + band * kBandRows + thread_.m());
      }
    }
    return result;
  }

  __device__ void end(bool last_k_tile) {
    if (slice_ + C::kSlices < kRunSlices && !last_k_tile) return;
    control_.factors_empty[cursor_.stage].arrive();
    cursor_.advance(2);
  }

 private:
  Control<C>& control_;
  const MathThread& thread_;
  Cursor cursor_;
  int slice_ = 0;
};

}  // namespace fp8mm::cuda::sm90

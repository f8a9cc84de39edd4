// The courier: the warp that does the epilogue's traffic with global memory, so that the warps that multiply
// never wait for it: it fetches each tile's scales and bias beforehand, and afterwards has TMA write out the
// slots that they fill.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/elements.cuh"
#include "backends/cuda/sm90/block.cuh"

namespace fp8mm::cuda::sm90 {

// A warp's share of Count values of a vector, loaded all at once and converted only when stored.
template <int Count>
struct VectorPart {
  static constexpr int kPerLane = (Count + kWarpThreads - 1) / kWarpThreads;
  uint32_t bits[kPerLane];

  __device__ VectorPart(const Vector& vector, int first, int size, int lane) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int index = first + i * kWarpThreads + lane;
      bits[i] = vector.data && index < size ? load_bits(vector.data, vector.type, index * vector.stride) : 0;
    }
  }

  __device__ void store(float* target, fp8mm_type type, int lane) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarpThreads + lane < Count) target[i * kWarpThreads + lane] = to_float(bits[i], type);
    }
  }
};

template <class C>
__device__ void load_scales(const Block<C>& block, Origin tile, uint32_t phase, int lane) {
  const Params& params = block.params;
  Control<C>& control = block.control();
  const VectorPart<C::kM> a_scale(params.a_scale, tile.m, params.m, lane);
  const VectorPart<C::kN> b_scale(params.b_scale, tile.n, params.n, lane);
  const VectorPart<C::kN> bias(params.bias, tile.n, params.n, lane);
  control.scales_empty.wait(phase ^ 1);
  a_scale.store(control.a_scale, params.a_scale.type, lane);
  b_scale.store(control.b_scale, params.b_scale.type, lane);
  bias.store(control.bias, params.bias.type, lane);
  if (lane == 0) {
    Matrix d = params.d;
    d.data =
        static_cast<uint8_t*>(d.data) + (tile.m * d.row_stride + tile.n * d.col_stride) * bytes_of(d.type);
    control.target = {d, params.m - tile.m, params.n - tile.n};
  }
  control.scales_full.arrive();
}

// Run by one thread. It ends only when TMA has read every slot, as shared memory must outlive that.
template <class C>
__device__ void store_tile(const Block<C>& block, Origin tile, Cursor& cursor) {
  Control<C>& control = block.control();
  const int bytes = bytes_of(block.params.d.type), box_cols = kSwizzleBytes / bytes;
  int unread = -1;
#pragma unroll 1
  for (int strip = 0; strip < C::kStrips; ++strip) {
#pragma unroll 1
    for (int chunk = block.first_chunk(); chunk < block.first_chunk() + block.chunks(); ++chunk) {
      const uint8_t* box = block.slot(cursor.stage, bytes);
      control.slot_full[cursor.stage].wait(cursor.phase);
#pragma unroll 1
      for (int col = 0; col < C::kGroups * kMmaN; col += box_cols, box += C::kBoxBytes) {
        const int n = (col / kMmaN * C::kStrips + strip) * kMmaN + col % kMmaN;
        cute::SM90_TMA_STORE_2D::copy(&block.params.d_map, box, tile.n + n, tile.m + chunk * C::kChunkRows);
      }
      cute::tma_store_arrive();
      if (unread >= 0) {
        cute::tma_store_wait<1>();
        control.slot_empty[unread].arrive();
      }
      unread = cursor.stage;
      cursor.advance(block.plan.slots);
    }
  }
  cute::tma_store_wait<0>();
  if (unread >= 0) control.slot_empty[unread].arrive();
}

// Run by one warp.
template <class C>
__device__ void run_courier(const Block<C>& block, int lane) {
  Cursor cursor;
  uint32_t phase = 0;
  block.join();
  for (int work = block.first_work(); work < block.work_count(); work += block.plan.clusters, phase ^= 1) {
    const Origin tile = block.origin(work);
    wait_for_previous_kernel();
    load_scales(block, tile, phase, lane);
    if (C::kStaged && block.params.d_mapped && cute::elect_one_sync()) store_tile(block, tile, cursor);
    __syncwarp();
  }
}

}  // namespace fp8mm::cuda::sm90

// The courier: the warp that does the epilogue's traffic with global memory, so that the warps that multiply
// never wait for it. It fetches each tile's scales and bias beforehand, and has TMA write out the slots that
// they fill.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90/walk.cuh"

namespace fp8mm::cuda::sm90 {

// A warp's share of Count values of a vector, loaded all at once and converted only when stored.
template <int Count>
class VectorPart {
 public:
  __device__ VectorPart(const Vector& vector, const Work& work, int first, int size, int lane)
      : type_(vector.data && !work.leftover ? vector.type : 0) {
    FloatReader reader(vector.data, type_, work.matrix * vector.batch_stride + (first + lane) * vector.stride,
                       kWarpThreads * vector.stride);
    reader.read(bits_, kWarpThreads, type_ ? size - first - lane : 0);
  }

  __device__ void store(float* target, float absent, int lane) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarpThreads + lane < Count)
        target[i * kWarpThreads + lane] = type_ ? to_float(bits_[i], type_) : absent;
    }
  }

 private:
  static constexpr int kPerLane = (Count + kWarpThreads - 1) / kWarpThreads;

  const fp8mm_type type_;  // 0 if absent.
  uint32_t bits_[kPerLane];
};

template <class C>
__device__ Target target_of(const Params& params, const Work& work) {
  const Place first = C::in_d(work.at);
  Matrix d = params.d;
  d.data =
      static_cast<uint8_t*>(d.data) +
      (work.matrix * d.batch_stride + first.row * d.row_stride + first.col * d.col_stride) * bytes_of(d.type);
  const int rows = work.end_row - first.row, cols = C::in_d({params.a.rows, params.b.rows}).col - first.col;
  return {d, rows, cols, !params.d_mapped ? 0 : params.plan.groups ? rows : INT32_MAX};
}

template <class C>
__device__ void bring_scales(const Block<C>& block, const Work& work, uint32_t phase, int lane) {
  const Params& params = block.params;
  Control<C>& control = block.control();
  const auto bring = [&]<int Count>(float (&target)[Count], const Vector& vector, int first, int size,
                                    auto rest) {
    const VectorPart<Count> part(vector, work, first, size, lane);
    // All three in flight at once is quickest, but a warp that has lent out its registers has no room for
    // them.
    if constexpr (!C::kBorrowsRegisters) rest();
    control.scales_empty.wait(phase ^ 1);
    part.store(target, vector.absent, lane);
    if constexpr (C::kBorrowsRegisters) rest();
  };
  bring(control.a_scale, params.a_scale, work.at.m, params.a.rows, [&] {
    bring(control.b_scale, params.b_scale, work.at.n, params.b.rows, [&] {
      bring(control.bias, params.bias, C::in_d(work.at).col, C::in_d({params.a.rows, params.b.rows}).col,
            [] {});
    });
  });
  if (lane == 0) control.target = target_of<C>(params, work);
  control.scales_full.arrive();
  __syncwarp();
}

// Run by one thread. It ends only when TMA has read every slot, as shared memory must outlive that.
template <class C>
__device__ void take_tile(const Block<C>& block, const Work& work, Cursor& cursor) {
  Control<C>& control = block.control();
  const Params& params = block.params;
  const int bytes = bytes_of(params.d.type), mapped_rows = control.target.mapped_rows;
  const int matrix = params.d.batch_stride ? work.matrix : 0;
  const Place first = C::in_d(work.at);
  int unread = -1;
#pragma unroll 1
  for (int strip = 0; strip < C::kStrips; ++strip) {
#pragma unroll 1
    for (int chunk = block.first_chunk(), end = chunk + block.chunks(); chunk < end; ++chunk) {
      const uint8_t* box = block.slot(cursor.stage, bytes);
      control.slot_full[cursor.stage].wait(cursor.phase);
#pragma unroll
      for (int group = 0; group < C::kGroups; ++group, box += C::kChunkRows * kMmaN * bytes) {
        const Place at = C::in_d({chunk * C::kChunkRows, (group * C::kStrips + strip) * kMmaN});
        if (at.row + C::kChunkRows > mapped_rows) continue;
        const int row = first.row + at.row, col = first.col + at.col;
        cute::SM90_TMA_STORE_3D::copy(&params.d_map, box, col, row, matrix);
        if (bytes == 4)
          cute::SM90_TMA_STORE_3D::copy(&params.d_map, box + C::kBoxBytes, col + kMmaN / 2, row, matrix);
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
  Walk<C> walk(block);
  Cursor cursor;
  block.join();
  if (block.plan.groups) {
    wait_for_previous_kernel();
    walk.tabulate_groups(lane);
    walk.await_groups();
  }
  for (uint32_t phase = 0; !walk.done(); walk.advance(), phase ^= 1) {
    const Work work = walk.work();
    wait_for_previous_kernel();
    bring_scales(block, work, phase, lane);
    if (C::kStaged && cute::elect_one_sync()) take_tile(block, work, cursor);
    __syncwarp();
  }
}

}  // namespace fp8mm::cuda::sm90

// The store warp. One of its threads offers the store buffers to the warps that multiply, and has TMA write
// each to d once they have filled it. With a residual, TMA first loads that into the buffer. A patch of the
// residual is read before the same patch of d is written, so the two may be one array.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/scheduler.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class StoreWarp {
 public:
  __device__ explicit StoreWarp(const Block<C>& block) : block_(block), params_(block.params) {}

  __device__ void run(int lane) {
    TileScheduler<C> tiles(block_);
    block_.join();
    wait_for_previous_kernel();
    if (lane == 0) block_.control().previous_ended.arrive();
    if (params_.d_scale.type) return;
    block_.await_start();
    if (!params_.residual.type && lane < block_.plan.buffers) block_.control().buffer_offered[lane].arrive();
    for (tiles.await_groups(); !tiles.done(); tiles.advance()) {
      const Work work = tiles.work();
      if (tiles.is_last()) let_next_kernel_start();
      if (cute::elect_one_sync()) params_.residual.type ? store_tile<true>(work) : store_tile<false>(work);
      if (tiles.is_last()) return;
      __syncwarp();
      cursor_.skip(steps(), block_.plan.buffers);
    }
  }

 private:
  // Each step fills one buffer: chunk by chunk, and within a chunk strip by strip.
  __device__ int steps() const { return block_.chunks() * C::kStrips; }

  // The first of TMA's boxes in a step's buffer, and its position in d. Each further group's lies next to it.
  struct Box {
    uint8_t* data;
    int row, col;
  };

  __device__ Box first_box(const Work& work, unsigned step, int buffer) const {
    const int chunk = block_.first_chunk() + step / C::kStrips, strip = step % C::kStrips;
    const Place at = C::place({work.at.m + chunk * C::kChunkRows, work.at.n + strip * kMmaN});
    Box box{block_.patch(buffer, 0), at.row, block_.d_col(at.col)};
    // The asm keeps this arithmetic ahead of the wait for the buffer. After the wait, it would delay the next
    // kernel.
    asm volatile("" : "+r"(box.row), "+r"(box.col));
    return box;
  }

  // Calls body(box) for those of a step's boxes that end before `end_row`.
  __device__ void for_each_box(Box first, int end_row, auto&& body) const {
    constexpr int kBoxBytes = C::kPatchRows * kSwizzleBytes;
    const auto for_each_group = [&](int bytes, int cols) {
#pragma unroll
      for (int group = 0; group < C::kTileGroups; ++group) {
        const Place at = C::place({0, group * C::kStrips * kMmaN});
        if (first.row + at.row + C::kPatchRows > end_row) continue;
        body(Box{first.data + group * block_.plan.patch_bytes + bytes, first.row + at.row,
                 first.col + block_.d_col(at.col) + cols});
      }
    };
    for_each_group(0, 0);
    if (block_.plan.patch_bytes > kBoxBytes) for_each_group(kBoxBytes, C::kPatchCols / 2);
  }

  __device__ void load_residual(const Work& work, int step, int buffer) const {
    Barrier& offered = block_.control().buffer_offered[buffer];
    offered.arrive_and_expect_tx(C::kTileGroups * block_.plan.patch_bytes);
    for_each_box(first_box(work, step, buffer), INT32_MAX, [&](Box box) {
      cute::SM90_TMA_LOAD_3D::copy(&params_.residual_map, reinterpret_cast<uint64_t*>(&offered),
                                   static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL), box.data,
                                   box.col, box.row, params_.residual.batch_stride ? work.matrix : 0);
    });
  }

  // This returns only when TMA has read every buffer, so all are free for the next tile, or for the block to
  // end. Without a residual, a buffer is offered as soon as it is free, also for the next tile.
  template <bool Residual>
  __device__ void store_tile(const Work& work) const {
    const int buffers = block_.plan.buffers, matrix = params_.d.batch_stride ? work.matrix : 0;
    const int end_row = !params_.d_mapped ? 0 : block_.plan.groups ? work.end_row : INT32_MAX;
    Cursor at = cursor_;
#pragma unroll 1
    for (int step = 0; Residual && step < min(steps(), buffers); ++step, at.advance(buffers)) {
      __nanosleep(block_.plan.residual_pause_ns);
      load_residual(work, step, at.index);
    }
    at = cursor_;
    int unread = -1;
#pragma unroll 1
    for (int step = 0; step < steps(); ++step, at.advance(buffers)) {
      const Box first = first_box(work, step, at.index);
      block_.control().buffer_filled[at.index].wait(at.phase);
      for_each_box(first, end_row, [&](Box box) {
        cute::SM90_TMA_STORE_3D::copy(&params_.d_map, box.data, box.col, box.row, matrix);
      });
      cute::tma_store_arrive();
      cute::tma_store_wait<1>();
      if (!Residual && unread >= 0) block_.control().buffer_offered[unread].arrive();
      if (Residual && unread >= 0 && step - 1 + buffers < steps())
        load_residual(work, step - 1 + buffers, unread);
      unread = at.index;
    }
    cute::tma_store_wait<0>();
    if (!Residual && unread >= 0) block_.control().buffer_offered[unread].arrive();
  }

  const Block<C>& block_;
  const Params& params_;
  Cursor cursor_;  // At the current tile's first step.
};

}  // namespace fp8mm::cuda::sm90

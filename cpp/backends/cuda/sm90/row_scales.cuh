// The row-scale warp. It runs up to two tiles ahead, and leaves what each one's epilogue needs in shared
// memory: the scales and the bias as float32, and where the results go. So the warps that multiply never wait
// for global memory, and types and strides cost them nothing. Before all that, it finds the first tiles for
// the loader.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/look_ahead.cuh"
#include "backends/cuda/sm90/predicated.cuh"

namespace fp8mm::cuda::sm90 {

// A lane's share of a vector's values for the Count rows from `first` on.
template <int Count>
class VectorPart {
 public:
  // `sources` gives the operand's row for each row of the product. It is null unless rows are gathered.
  __device__ VectorPart(const Vector& vector, const Operand& operand, const int32_t* sources,
                        const Work& work, int first, int lane)
      : vector_(vector),
        type_(work.leftover ? 0 : vector.type),
        left_(type_ ? operand.rows - first - lane : 0),
        start_(work.matrix * vector.batch_stride) {
    const int row = stored_row(first + lane, operand.gate_rows);
    const int step = operand.gate_rows ? kWarpThreads / 2 : kWarpThreads;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) bits_[i] = row + i * step;
    if (!sources) return;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) bits_[i] = load_if<4>(i * kWarpThreads < left_, sources, bits_[i]);
  }

  // float32 goes straight to `target`, and the warp doesn't wait for it. Other types arrive with store().
  __device__ void load(float* target, int lane) {
    if (type_ == FP8MM_FLOAT32) {
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const float* from = static_cast<const float*>(vector_.data) + start_ + bits_[i] * vector_.stride;
        if (i * kWarpThreads + lane < Count)
          start_word_copy(&target[i * kWarpThreads + lane], from, i * kWarpThreads < left_);
      }
    }
    if (!type_ || type_ == FP8MM_FLOAT32) return;
    load_all(bits_, vector_.data, type_,
             [&](int i) { return Wanted{start_ + bits_[i] * vector_.stride, i * kWarpThreads < left_}; });
  }

  __device__ void store(float* target, int lane) const {
    if (type_ == FP8MM_FLOAT32) return;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarpThreads + lane < Count)
        target[i * kWarpThreads + lane] = type_ ? scale_to_float(bits_[i], type_) : vector_.absent;
    }
  }

 private:
  static constexpr int kPerLane = (Count + kWarpThreads - 1) / kWarpThreads;

  const Vector& vector_;
  const fp8mm_type type_;  // 0 if the vector is absent.
  const int left_;
  const int64_t start_;
  uint32_t bits_[kPerLane];  // The rows, until load() replaces each by its value.
};

template <class C>
__device__ void set_target(const Block<C>& block, const Work& work, Target& target) {
  const Params& params = block.params;
  const int row = C::place(work.at).row, col = block.d_col(C::place(work.at).col);
  const auto from = [&](Matrix matrix, int first_col) {
    const int64_t index =
        work.matrix * matrix.batch_stride + row * matrix.row_stride + first_col * matrix.col_stride;
    matrix.data = static_cast<uint8_t*>(matrix.data) + index * bytes_of(matrix.type);
    return matrix;
  };
  target.d = from(params.d, col);
  if constexpr (C::kCanWriteFp8) target.beside = from(params.d_scale, col / kScaleBlockK);
  if constexpr (!C::kBuffered) target.beside = from(params.residual, col);
  target.rows = work.end_row - row;
  target.cols = block.d_col(block.extent().col) - col;
  if constexpr (!C::kBuffered) target.cols = min(target.cols, block.d_col(block.tile_n()));
  // TMA knows the edges of d, but not those of a group.
  target.mapped_rows = !params.d_mapped ? 0 : block.plan.groups ? target.rows : INT32_MAX;
}

// A narrow tile's threads read the residual themselves, at the very end, so it is prefetched into L1.
template <class C>
__device__ void prefetch_residual(const Target& target, int lane) {
  // kCols elements of a 16-bit type are one sector.
  constexpr int kCols = 16, kAcross = C::kWeightRows / kCols;
  const Matrix residual = target.beside;
  const int col = lane % kAcross * kCols, rows = col < target.cols ? min(target.rows, C::kActivationRows) : 0;
#pragma unroll 1
  for (int row = lane / kAcross; row < rows; row += kWarpThreads / kAcross) {
    const int64_t offset = (row * residual.row_stride + col * residual.col_stride) * bytes_of(residual.type);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(static_cast<const uint8_t*>(residual.data) + offset));
  }
}

template <class C>
__device__ void bring_row_scales(const Block<C>& block, const Work& work, Cursor cursor, int lane) {
  const Params& params = block.params;
  Control<C>& control = block.control();
  RowScales<C>& scales = control.row_scales[cursor.index];
  // Only a transposed kernel gathers, so the gathered rows are b's.
  const int32_t* sources = block.gathers() ? params.gathered.rows : nullptr;
  const auto of_a = [&] {
    return VectorPart<C::kM>(params.a_scale, params.a, nullptr, work, work.at.m, lane);
  };
  const auto of_b = [&] {
    return VectorPart<C::kN>(params.b_scale, params.b, sources, work, work.at.n, lane);
  };
  const auto of_bias = [&] {
    return VectorPart<C::kWeightRows>(params.bias, C::kTransposed ? params.a : params.b, nullptr, work,
                                      C::place(work.at).col, lane);
  };
  control.row_scales_empty[cursor.index].wait(cursor.phase ^ 1);
  if (lane == 0) set_target(block, work, scales.target);
  // Having all three vectors in flight at once is quickest, unless the warp has too few registers left for
  // that.
  if constexpr (!C::kBorrowsRegisters || C::kTile.server_registers() > 40) {
    auto a = of_a();
    auto b = of_b();
    auto bias = of_bias();
    wait_for_previous_kernel();
    a.load(scales.a, lane), b.load(scales.b, lane), bias.load(scales.bias, lane);
    a.store(scales.a, lane), b.store(scales.b, lane), bias.store(scales.bias, lane);
  } else {
    const auto bring = [&](auto part, float* target) { part.load(target, lane), part.store(target, lane); };
    wait_for_previous_kernel();
    bring(of_a(), scales.a), bring(of_b(), scales.b), bring(of_bias(), scales.bias);
  }
  if (block.quantizes()) {
    control.input_scale_ready.wait(0);
    if (lane == 0) scales.a[0] = control.quantizing.scale;
  }
  __syncwarp();
  if (!C::kBuffered && params.residual.type) prefetch_residual<C>(scales.target, lane);
  arrive_with_copies(control.row_scales_full[cursor.index]);
}

template <class C>
__device__ void run_row_scale_warp(const Block<C>& block, int lane) {
  TileScheduler<C> tiles(block);
  if (!block.plan.groups) look_ahead<false>(block, tiles, lane);
  block.join();
  block.await_start();
  if (block.plan.groups) {
    wait_for_previous_kernel();
    tiles.tabulate_groups(lane);
    tiles.await_groups();
    if (!block.gathers()) look_ahead<true>(block, tiles, lane);
    block.control().loads_ready.arrive();
  }
  for (Cursor cursor; !tiles.done(); tiles.advance(), cursor.advance(2))
    bring_row_scales(block, tiles.work(), cursor, lane);
  wait_for_all_copies();
}

}  // namespace fp8mm::cuda::sm90

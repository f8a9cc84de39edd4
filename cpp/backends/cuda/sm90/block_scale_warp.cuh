// The block-scale warp. It runs ahead along k, and copies the block scales of both operands to shared memory
// as float32, from any type and strides. Its first copies have to start before TMA has filled the memory
// system with requests, and a lone warp is slow. So for the usual layouts it works out each tile's addresses
// beforehand, while the previous kernel still runs.
#pragma once

#include "backends/cuda/async_copy.cuh"
#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90/scheduler.cuh"

namespace fp8mm::cuda::sm90 {

// A lane's share in copying one operand's scales for one tile. Entries past the edge of a matrix or a group
// may hold anything, as their results are dropped. Blocks past the end of k get a finite scale, for their
// zeros.
template <class C, bool OfWeights>
class ScaleCopy {
 public:
  __device__ ScaleCopy(const Block<C>& block, const Work& work, int first_block, unsigned lane)
      : block_(block),
        scale_(OfWeights ? block.params.weight_scale : block.params.activation_scale),
        first_row_(OfWeights ? C::place(work.at).col : C::place(work.at).row),
        rows_(OfWeights ? min(block.extent().col - first_row_, C::kWeightRows)
                        : min(work.end_row - first_row_, C::kActivationRows)),
        in_fours_(kOfB && !by_segment() && scale_.in_fours && first_block % 4 == 0),
        own_block_(in_fours_ ? lane % (kScaleBatch / 4) * 4 : lane % kScaleBatch),
        own_entry_(in_fours_ ? lane / (kScaleBatch / 4) : lane / kScaleBatch),
        start_(work.matrix * scale_.values.batch_stride) {
#pragma unroll
    for (int i = 0; i < kSources; ++i) {
      sources_[i] = static_cast<const float*>(scale_.values.data) +
                    (gathers() ? 0 : index_of(own_entry_ + i * kAtOnce));
      asm volatile("" : "+l"(sources_[i]));
    }
  }

  // Starts copying the batch of blocks from `first_block` on. `Usual` promises Params::usual_block_scales.
  template <bool Usual>
  __device__ void start(int batch, int first_block) const {
    BlockScales<C>& ring = block_.control().block_scales();
    const int place = batch * kScaleBatch + own_block_,
              left = block_.params.scale_blocks - first_block - own_block_;
    float* to = kOfB ? &ring.b[own_entry_][place] : &ring.a[place][own_entry_];
    const int64_t along = (left > 0 ? first_block + own_block_ : 0) * scale_.values.col_stride;
    if (!Usual && !scale_.is_simple) {
      convert(to, along, left > 0);
    } else if ((Usual && OfWeights) || by_segment()) {
#pragma unroll
      for (int i = 0; i < kSources; ++i) {
        float* entry = to + i * kAtOnce * kStep;
        const bool wanted = own_entry_ + i * kAtOnce < entries(), is_absent = !scale_.values.type;
        if (wanted && is_absent) *entry = 1.0f;
        if (wanted && !is_absent) start_word_copy(entry, sources_[i] + along, left > 0);
      }
    } else if (in_fours_) {
      const int bytes = max(min(left, 4), 0) * sizeof(float);
      for_rows<4 * kAtOnce>(to, along, [&](float* entry, const float* from, bool inside) {
        start_partial_copy(entry, from, inside ? bytes : 0);
      });
    } else {
      for_rows<kAtOnce>(to, along, [&](float* entry, const float* from, bool inside) {
        start_word_copy(entry, from, inside && left > 0);
      });
    }
  }

 private:
  static constexpr bool kOfB = OfWeights != C::kTransposed;
  static constexpr int kStep = kOfB ? C::kBScalePitch : 1;  // From one entry to the next.
  static constexpr int kAtOnce = kWarpThreads / kScaleBatch;
  static constexpr int kSources =
      OfWeights ? (2 * C::kWeightRows / C::kSegmentRows + kAtOnce - 1) / kAtOnce : 1;

  __device__ bool by_segment() const {
    return OfWeights && (C::kTransposed || !block_.params.weight_scale_by_row);
  }
  __device__ int entries() const {
    return by_segment() ? 2 * ((rows_ + C::kSegmentRows - 1) / C::kSegmentRows) : rows_;
  }

  __device__ bool gathers() const { return !OfWeights && block_.gathers(); }

  // Where an entry's scales start.
  __device__ int64_t index_of(unsigned entry) const {
    const int own = by_segment() ? entry / 2 * C::kSegmentRows + entry % 2 * kGateRows : entry;
    unsigned row = first_row_ + min(own, rows_ - 1);
    if constexpr (OfWeights)
      row = static_cast<unsigned>(stored_row(row, block_.gate_rows())) / block_.params.weight_block_rows;
    if (gathers()) row = block_.params.gathered.rows[row];
    return start_ + row * scale_.values.row_stride;
  }

  template <int AtOnce, class Copy>
  __device__ void for_rows(float* to, int64_t along, Copy&& copy) const {
    const float* from = sources_[0] + along;
    if (gathers()) return for_gathered_rows<AtOnce>(to, from, copy);
#pragma unroll 8
    for (int row = 0; row < (OfWeights ? C::kWeightRows : C::kActivationRows); row += AtOnce) {
      copy(to, from, own_entry_ + row < rows_);
      to += AtOnce * kStep, from += AtOnce * scale_.values.row_stride;
    }
  }

  template <int AtOnce, class Copy>
  __device__ void for_gathered_rows(float* to, const float* from, Copy&& copy) const {
    constexpr int kInFlight = 4;
    const int32_t* rows = block_.params.gathered.rows + first_row_;
#pragma unroll 1
    for (int first = own_entry_; first < rows_;
         first += kInFlight * AtOnce, to += kInFlight * AtOnce * kStep) {
      uint32_t sources[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        sources[i] = load_if<4>(first + i * AtOnce < rows_, rows + first, i * AtOnce);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        copy(to + i * AtOnce * kStep, from + sources[i] * scale_.values.row_stride,
             first + i * AtOnce < rows_);
    }
  }

  // Copies through registers, for scales that aren't BlockScale::is_simple. An absent scale is 1.
  __device__ void convert(float* to, int64_t along, bool inside) const {
    constexpr int kInFlight = 4;
    const Matrix& scales = scale_.values;
#pragma unroll 1
    for (int first = own_entry_; first < entries();
         first += kInFlight * kAtOnce, to += kInFlight * kAtOnce * kStep) {
      uint32_t bits[kInFlight] = {};
      if (scales.type) {
        int64_t indices[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) indices[i] = index_of(first + i * kAtOnce) + along;
        load_all(bits, scales.data, scales.type, [&](int i) { return Wanted{indices[i], true}; });
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kAtOnce < entries())
          to[i * kAtOnce * kStep] = scales.type && inside ? scale_to_float(bits[i], scales.type) : 1.0f;
      }
    }
  }

  const Block<C>& block_;
  const BlockScale& scale_;
  const int first_row_, rows_;
  const bool in_fours_;
  const int own_block_, own_entry_;  // This lane's first block along k, and its first entry.
  const int64_t start_;
  const float* sources_[kSources];
};

template <class C>
__device__ void run_block_scale_warp(const Block<C>& block, unsigned lane) {
  constexpr int kStageBlocks = C::kK / kScaleBlockK;
  Control<C>& control = block.control();
  TileScheduler<C> tiles(block);
  Cursor cursor;
  bool starts = !block.plan.groups;
  block.join_without_waiting();
  if (block.plan.groups) block.await_barriers();
  for (tiles.await_groups(); !tiles.done(); tiles.advance()) {
    const Work work = tiles.work();
    const int first = block.first_k_tile() * kStageBlocks, end = first + tiles.k_tiles() * kStageBlocks;
    const ScaleCopy<C, true> weights(block, work, first, lane);
    const ScaleCopy<C, false> activations(block, work, first, lane);
    const auto copy_batches = [&]<bool Usual>(std::bool_constant<Usual>) {
#pragma unroll 1
      for (int k = first; k < end; k += kScaleBatch, cursor.advance(C::kScaleBatches)) {
        if (starts) block.await_barriers();
        if (starts && lane == 0) control.started.arrive();
        starts = false;
        control.block_scales_empty[cursor.index].wait(cursor.phase ^ 1);
        wait_for_previous_kernel();
        weights.template start<Usual>(cursor.index, k);
        activations.template start<Usual>(cursor.index, k);
        arrive_with_copies(control.block_scales_full[cursor.index]);
      }
    };
    block.params.usual_block_scales ? copy_batches(std::true_type()) : copy_batches(std::false_type());
  }
  wait_for_all_copies();
}

}  // namespace fp8mm::cuda::sm90

// The quantising warps, which make a layer with a single row one launch; for more rows a pass is quicker.
// They exist only in such a launch. While the weights fill the ring, each block finds the row's scale for
// itself. Then the warps take the stages in turn, and write their part of `a` where TMA would have put it.
// Without a norm, the codes are exactly those of the quantiser.
#pragma once

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/sm90/scheduler.cuh"
#include "backends/gpu/quantize/encoder.cuh"

namespace fp8mm::cuda::sm90 {

template <class C, class T, Input Kind>
class QuantizingWarps {
 public:
  __device__ QuantizingWarps(const Block<C>& block, unsigned warp, unsigned lane)
      : block_(block),
        floats_(block.params.floats),
        found_(block.control().quantizing),
        warp_(warp),
        lane_(lane) {}

  __device__ void run() {
    wait_for_previous_kernel();
    let_next_kernel_start();
    survey();
    Named::sync(kThreads, kQuantizingBarrier);
    conclude();
    if (warp_ == 0) {
      if (lane_ == 0) found_.scale = scale_;
      block_.control().input_scale_ready.arrive();
    }

    const Quantize to_e4m3{.q = {nullptr, FP8MM_E4M3, 0, 0}};
    const Encoder encoder(to_e4m3, divisor_);
    const int stages = block_.plan.stages, k_tiles = block_.k_tiles();
    Cursor cursor{static_cast<int>(warp_)};
    int k = warp_;
    for (TileScheduler<C> tiles(block_); !tiles.done(); tiles.advance(), k -= k_tiles) {
#pragma unroll 1
      for (; k < k_tiles; k += kQuantizingWarps) {
        fill(cursor, block_.first_k_tile() + k, encoder);
#pragma unroll
        for (int i = 0; i < kQuantizingWarps; ++i) cursor.advance(stages);
      }
    }
  }

 private:
  static constexpr int kThreads = kQuantizingWarps * kWarpThreads;
  static_assert(C::kK == kWarpThreads * kPacket);

  __device__ InputPacket<T, Kind> load(int col) const {
    return InputPacket<T, Kind>::template load<true>(floats_, 0, col, floats_.cols - col);
  }

  // Finds this warp's part of the row's amax and sum of squares. The norm's factor is common to the row, so
  // the amax is found without it.
  __device__ void survey() const {
    constexpr int kInFlight = Kind == Input::kNormed ? 4 : 8, kStep = kThreads * kPacket;
    uint32_t amax = 0;
    float squares = 0.0f;
#pragma unroll 1
    for (int first = warp_ * C::kK; first < floats_.cols; first += kInFlight * kStep) {
      InputPacket<T, Kind> packets[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) packets[i] = load(first + lane_ * kPacket + i * kStep);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kStep >= floats_.cols) break;
        const Packet values = packets[i].prepared(floats_);
        const uint32_t largest = values.largest();
        amax = max(amax, is_finite(from_bits(largest)) ? largest : values.largest_finite());
        if constexpr (Kind == Input::kNormed) squares = packets[i].add_squares(floats_, squares);
      }
    }
    amax = __reduce_max_sync(~0u, amax);
    if constexpr (Kind == Input::kNormed) {
#pragma unroll
      for (int distance = 1; distance < kWarpThreads; distance *= 2)
        squares += shuffle_xor(squares, distance);
    }
    if (lane_ == 0) found_.amax[warp_] = from_bits(amax), found_.squares[warp_] = squares;
  }

  __device__ void conclude() {
    float amax = 0.0f, squares = 0.0f;
#pragma unroll
    for (int warp = 0; warp < kQuantizingWarps; ++warp)
      amax = fmaxf(amax, found_.amax[warp]), squares += found_.squares[warp];
    if constexpr (Kind == Input::kNormed) inverse_rms_ = rsqrtf(squares / floats_.cols + floats_.norm.eps);
    scale_ = scale_for(amax * inverse_rms_, floats_.amax_limit, floats_.power_of_two, format_of(FP8MM_E4M3));
    divisor_ = divisor_for(to_bits(amax), scale_);
  }

  // The swizzle leaves a box's first row as it is.
  __device__ void fill(Cursor cursor, int k_tile, const Encoder& encoder) const {
    constexpr int kBoxLanes = kSwizzleBytes / kPacket;
    uint8_t* box = block_.a_tile(cursor.index) + lane_ / kBoxLanes * C::kM * kSwizzleBytes;
    const uint64_t codes =
        encoder.encode(load(k_tile * C::kK + lane_ * kPacket).prepared(floats_, inverse_rms_));
    block_.control().empty[cursor.index].wait(cursor.phase ^ 1);
    reinterpret_cast<uint64_t*>(box)[lane_ % kBoxLanes] = codes;
    cutlass::arch::fence_view_async_shared();
    block_.control().full[cursor.index].arrive();
  }

  const Block<C>& block_;
  const Floats& floats_;
  Quantizing& found_;
  const unsigned warp_, lane_;
  float inverse_rms_ = 1.0f, scale_ = 1.0f, divisor_ = 1.0f;
};

template <class C>
__device__ void run_quantizing_warp(const Block<C>& block, unsigned warp, unsigned lane) {
  const Floats& floats = block.params.floats;
  const auto run = [&]<class T>(T) {
    floats.norm.present ? QuantizingWarps<C, T, Input::kNormed>(block, warp, lane).run()
                        : QuantizingWarps<C, T, Input::kPlain>(block, warp, lane).run();
  };
  block.join();
  floats.x.type == FP8MM_BFLOAT16 ? run(BFloat16()) : run(Half());
}

}  // namespace fp8mm::cuda::sm90

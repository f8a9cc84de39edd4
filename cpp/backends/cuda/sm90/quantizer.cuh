// Quantises rows of 16-bit floats to e4m3, and finds scales for rows or for blocks of 1x128. A thread keeps
// four packets of a row in its registers. With row scales or a norm, a block's threads cover a whole row.
//
// A product waits for this kernel, whose time is that of its instructions: with few rows, a lone warp stalls
// on each branch that it takes, and with many, a copy leaves time for only about 20 for each value. So all
// that the general quantisers decide as they run is compiled in here, and unusual values take a path of their
// own. Without a norm, the bytes are the same as theirs.
#pragma once

#include "backends/cuda/sm90/predicated.cuh"
#include "backends/gpu/quantize/block_scale.cuh"

namespace fp8mm::cuda::sm90::quantizer {

inline constexpr int kHeld = 4, kThreadCols = kHeld * kPacket;
inline constexpr int kBlockCols = 128, kBlockLanes = kBlockCols / kPacket;
inline constexpr float kLargest = format_of(FP8MM_E4M3).largest;

// What is done to x first. All steps but the last need whole, aligned packets. That one exists because a
// normed row must have the same bytes in any layout, for batch_invariant.
enum class Step { kNone, kActivation, kGate, kNorm, kNormInAnyLayout };

// The usual fields come first, because each line of the constant cache that is read is a miss.
struct Arguments {
  const void *x, *weight;  // `weight` is the norm's, and may be null.
  uint8_t* q;
  float* scales;
  int64_t x_row_stride, q_row_stride, scale_row_stride, scale_col_stride;
  uint32_t rows, cols;
  float inverse_cols, eps, amax_limit;
  uint32_t rounding;  // The mantissa's bits if scales are rounded up to powers of two, and otherwise 0.
  fp8mm_activation activation;
  bool has_row_map;
  RowMap row_map;
  int64_t x_col_stride, weight_col_stride, q_col_stride;
};

// value / divisor, correctly rounded, as in Encoder. A value that isn't finite gives NaN.
__device__ inline float divide(float value, float divisor, float reciprocal) {
  const float guess = __fmul_rn(value, reciprocal);
  return fmaf(-fmaf(guess, divisor, -value), reciprocal, guess);
}

// 1 / x, correctly rounded, for an x between 2^-120 and 2^120.
__device__ inline float reciprocal_of(float x) {
  float guess;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
  return fmaf(guess, fmaf(-x, guess, 1.0f), guess);
}

// In this form, the second conversion also merges its codes with the first's.
__device__ inline uint32_t encode_four(float x, float y, float z, float w) {
  uint32_t codes;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      "  cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(codes)
      : "f"(x), "f"(y), "f"(z), "f"(w));
  return codes;
}

// One thread's part of a row.
template <class T, Step TheStep, bool ByBlock>
class RowPart {
 public:
  __device__ explicit RowPart(const Arguments& arguments)
      : arguments_(arguments),
        row_(blockIdx.x * blockDim.y + threadIdx.y),
        first_col_((blockIdx.y * kHeld * blockDim.x + threadIdx.x) * kPacket),
        step_(blockDim.x * kPacket),
        x_(static_cast<const T*>(arguments.x) + row_ * arguments.x_row_stride),
        q_(arguments.q + row_ * arguments.q_row_stride),
        scales_(arguments.scales + row_ * arguments.scale_row_stride) {}

  __device__ void run() {
    pin(x_), pin(q_), pin(scales_);
    if (TheStep == Step::kNorm && row_ == 0 && arguments_.weight) prefetch_weights();
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (row_ >= arguments_.rows) return;
    if (__builtin_expect(arguments_.has_row_map, false)) {
      if (!arguments_.row_map.in_use(row_)) return;
      x_ += (arguments_.row_map.source(row_) - row_) * arguments_.x_row_stride;
    }
    load();
    if constexpr (kNormed) {
      // With row scales, the norm's factor can go into the scale. So the amax is found without it, at the
      // same time as the sum of squares.
      float squares[kHeld] = {};
      set_values([&](int packet, float value, float weight) {
        squares[packet] = fmaf(value, value, squares[packet]);
        return value * weight;
      });
      const float inverse_rms = reduce_row((squares[0] + squares[1]) + (squares[2] + squares[3]));
      if constexpr (ByBlock) {
        forget_widened();
      } else {
        if (__builtin_expect(is_tame(inverse_rms), true)) return store_with_factor(inverse_rms);
        load();
      }
      set_values([&](int, float value, float weight) { return value * inverse_rms * weight; });
    } else if constexpr (TheStep == Step::kNone) {
      set_values([](int, float value, float) { return value; });
    } else {
      with_activation<TheStep == Step::kGate>(arguments_.activation, [&](auto known) {
        constexpr fp8mm_activation kActivation = decltype(known)::value;
        using Math = std::conditional_t<kActivation == FP8MM_SWIGLU, QuantizingMath, FastMath>;
        set_values([](int, float value, float up) { return activate<Math>(kActivation, value, up); });
      });
    }
    quantize_values();
  }

 private:
  static constexpr bool kWhole = TheStep != Step::kNormInAnyLayout,
                        kNormed = TheStep == Step::kNorm || !kWhole;
  static constexpr int kScales = ByBlock ? kHeld : 1;

  __device__ uint32_t col(int packet) const { return first_col_ + packet * step_; }
  __device__ bool is_inside(int packet) const { return col(packet) < arguments_.cols; }

  // In a model, the norm's weights have left the cache since their last use.
  __device__ void prefetch_weights() const {
    const T* weights = static_cast<const T*>(arguments_.weight);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (is_inside(i)) asm volatile("prefetch.global.L2 [%0];" ::"l"(weights + col(i)));
    }
  }

  // A packet that doesn't exist has `absent` in each word.
  __device__ RawPacket<T> load_packet(bool exists, const T* row, int64_t stride, int i,
                                      uint32_t absent) const {
    uint4 bits{absent, absent, absent, absent};
    if constexpr (kWhole) {
      bits = load_if(exists, reinterpret_cast<const uint4*>(row + col(i)), bits);
    } else if (exists) {
      return RawPacket<T>::template load<false>({const_cast<T*>(row), 0, 0, stride}, 0, col(i), kPacket);
    }
    return {{bits.x, bits.y, bits.z, bits.w}};
  }

  __device__ void load() {
    const T* weights = static_cast<const T*>(arguments_.weight);
    const auto load_all = [&](RawPacket<T>(&packets)[kHeld], bool exist, const T* row, int64_t stride,
                              uint32_t absent) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) packets[i] = load_packet(exist && is_inside(i), row, stride, i, absent);
    };
    load_all(inputs_, true, x_, arguments_.x_col_stride, 0);
    if (kNormed) load_all(others_, weights, weights, arguments_.weight_col_stride, pack<T>(1, 1));
    if (TheStep == Step::kGate) load_all(others_, true, x_ + arguments_.cols, 1, 0);
  }

  // Sets each value to function(its packet, its x, its weight or up).
  __device__ void set_values(auto&& function) {
#pragma unroll
    for (int i = 0; i < kThreadCols; ++i) {
      const int packet = i / kPacket, at = i % kPacket;
      values_[packet].at[at] =
          function(packet, unpack<T>(inputs_[packet].words, at), unpack<T>(others_[packet].words, at));
    }
  }

  // Widening x again takes fewer registers than keeping it wide.
  __device__ void forget_widened() {
#pragma unroll
    for (RawPacket<T>& packet : inputs_) {
#pragma unroll
      for (uint32_t& word : packet.words) asm volatile("" : "+r"(word));
    }
  }

  // Finds the largest magnitude(value) that this thread has under each scale, and returns the largest of all.
  __device__ float find_own_amax(auto&& magnitude) {
    float most = 0.0f;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      float own = 0.0f;
#pragma unroll
      for (float value : values_[i].at) own = fmaxf(own, magnitude(value));
      most = fmaxf(most, own);
      amax_[i % kScales] = ByBlock ? own : most;
    }
    return most;
  }

  // scale_for(), for an amax that is at least 2^-50 or else has been raised by 2^64, as the least scale is
  // here.
  __device__ float scale_of(float amax) const {
    constexpr float kLeast = 0x1p-62f;
    const uint32_t bits = to_bits(fmaxf(divide(amax, kLargest, 1 / kLargest), kLeast));
    return from_bits((bits + arguments_.rounding) & ~arguments_.rounding);
  }

  // Writes the scales, and the codes of quotient(the index of its scale, value) for each value.
  __device__ void store(const float (&scales)[kScales], auto&& quotient) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const auto at = [&](int index) { return quotient(i % kScales, values_[i].at[index]); };
      const uint2 codes{encode_four(at(0), at(1), at(2), at(3)), encode_four(at(4), at(5), at(6), at(7))};
      if constexpr (kWhole) {
        store_if(is_inside(i), reinterpret_cast<uint2*>(q_ + col(i)), codes);
      } else if (is_inside(i)) {
        store_codes<false>({q_, 0, 0, arguments_.q_col_stride}, uint64_t{codes.y} << 32 | codes.x, 0, col(i),
                           kPacket);
      }
      if (ByBlock) {
        store_if(is_inside(i) && threadIdx.x % kBlockLanes == 0,
                 scales_ + col(i) / kBlockCols * arguments_.scale_col_stride, scales[i % kScales]);
      }
    }
    if (!ByBlock) store_if(threadIdx.x == 0, scales_, scales[0]);
  }

  // Returns 1 / rms of the row, given this thread's sum of squares. With row scales, it also finds the row's
  // amax.
  __device__ float reduce_row(float sum) {
    constexpr int kWarps = kMaxNormThreads / kWarpThreads;
    __shared__ float sums[kWarps];
    __shared__ uint32_t maxima[kWarps];
    const uint32_t most =
        ByBlock ? 0 : warp_max(to_bits(find_own_amax([](float value) { return fabsf(value); })));
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2) sum += shuffle_xor(sum, distance);
    if (lane_index() == 0) sums[warp_index()] = sum, maxima[warp_index()] = most;
    if (threadIdx.x < kWarps && threadIdx.x * kWarpThreads >= blockDim.x)
      sums[threadIdx.x] = 0, maxima[threadIdx.x] = 0;
    __syncthreads();
    if (!ByBlock) amax_[0] = from_bits(warp_max(maxima[lane_index() % kWarps]));
    const auto four = [&](int i) { return (sums[i] + sums[i + 1]) + (sums[i + 2] + sums[i + 3]); };
    return rsqrtf(fmaf((four(0) + four(4)) + (four(8) + four(12)), arguments_.inverse_cols, arguments_.eps));
  }

  // Whether nothing overflows or underflows if the norm's factor goes into the row's scale.
  __device__ bool is_tame(float inverse_rms) const {
    const auto is_within = [](float x, float limit) { return x >= 1 / limit && x <= limit; };
    return is_within(amax_[0], 0x1p30f) && is_within(inverse_rms, 0x1p20f);
  }

  __device__ void store_with_factor(float inverse_rms) const {
    const float scale = scale_of(fminf(amax_[0] * inverse_rms, arguments_.amax_limit));
    const float factor = inverse_rms * reciprocal_of(scale);
    store({scale}, [&](int, float value) { return value * factor; });
  }

  __device__ void quantize_values() {
    // fmaxf ignores NaN, but not infinity.
    if (__builtin_expect(find_own_amax([](float value) { return fabsf(value); }) == INFINITY, false))
      find_own_amax([](float value) { return fabsf(fmaf(value, 0.0f, value)); });
    if constexpr (ByBlock) {
#pragma unroll
      for (int distance = 1; distance < kBlockLanes; distance *= 2) {
#pragma unroll
        for (float& amax : amax_) amax = fmaxf(amax, shuffle_xor(amax, distance));
      }
    } else {
      // A block has several rows only if each is one warp's.
      const uint32_t bits = to_bits(amax_[0]);
      amax_[0] = from_bits(blockDim.x == kWarpThreads ? warp_max(bits) : block_max(bits));
    }

    // Below kTiny, the remainders in divide() would underflow, so the values and their divisor are raised.
    constexpr float kTiny = 0x1p-50f, kRaising = 0x1p64f;
    float scales[kScales], divisors[kScales], reciprocals[kScales];
    bool raises = false;
#pragma unroll
    for (int i = 0; i < kScales; ++i) {
      const bool is_tiny = amax_[i] < kTiny;
      divisors[i] = scale_of(is_tiny ? amax_[i] * kRaising : fminf(amax_[i], arguments_.amax_limit));
      reciprocals[i] = reciprocal_of(divisors[i]);
      scales[i] = is_tiny ? divisors[i] / kRaising : divisors[i];
      raises |= is_tiny && amax_[i] > 0.0f;
    }
    if (__builtin_expect(raises, false)) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
#pragma unroll
        for (float& value : values_[i].at) value *= amax_[i % kScales] < kTiny ? kRaising : 1.0f;
      }
    }
    store(scales, [&](int i, float value) { return divide(value, divisors[i], reciprocals[i]); });
  }

  const Arguments& arguments_;
  const uint32_t row_, first_col_, step_;
  // These three point at this thread's row.
  const T* x_;
  uint8_t* q_;
  float* scales_;
  RawPacket<T> inputs_[kHeld], others_[kHeld] = {};  // The others are the norm's weights, or the ups.
  Packet values_[kHeld];
  float amax_[kScales];
};

template <class T, Step TheStep, bool ByBlock>
__global__ void __launch_bounds__(TheStep == Step::kNormInAnyLayout ? kMaxNormThreads : kMaxThreads, 1)
    quantize_usual_rows(const __grid_constant__ Arguments arguments) {
  RowPart<T, TheStep, ByBlock>(arguments).run();
}

}  // namespace fp8mm::cuda::sm90::quantizer

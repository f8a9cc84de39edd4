// Quantises aligned rows of 16-bit floats to e4m3, and finds scales for rows or for blocks of 1x128. A thread
// keeps four packets of a row in its registers. With row scales or a norm, a block's threads cover a whole
// row.
//
// A product waits for this kernel, whose time is that of its instructions: with few rows, a lone warp stalls
// on each branch that it takes, and with many, a copy leaves time for only about 20 for each value. So all
// that the general quantisers decide as they run is compiled in here, and unusual values branch off the way.
// The bytes are the same as theirs, also under a norm, as batch_invariant needs.
#include "backends/cuda/sm90/quantizer.hpp"

#include "backends/cuda/sm90/predicated.cuh"
#include "backends/gpu/quantize/block_scale.cuh"

namespace fp8mm::cuda::sm90 {
namespace {

constexpr int kHeld = kNormedPackets, kThreadCols = kHeld * kPacket;
constexpr int kBlockCols = 128, kBlockLanes = kBlockCols / kPacket;
constexpr int kUsualThreads = 128;  // A block's size where the row doesn't set it.
constexpr float kLargest = format_of(FP8MM_E4M3).largest;

enum class Step { kNone, kNorm, kActivation, kGate };

// It is short, because each line of the constant cache that is read is a miss.
struct Arguments {
  const void *x, *weight;  // `weight` is the norm's, and may be null.
  uint8_t* q;
  float* scales;
  int64_t x_stride, q_stride, scale_row_stride, scale_col_stride;
  uint32_t rows, cols;
  float eps, amax_limit;
  uint32_t rounding;  // The mantissa's bits if scales are rounded up to powers of two, and otherwise 0.
  fp8mm_activation activation;
  bool has_row_map;
  RowMap row_map;
};

// value / divisor, correctly rounded, as in Encoder. A value that isn't finite gives NaN.
__device__ float divide(float value, float divisor, float reciprocal) {
  const float guess = __fmul_rn(value, reciprocal);
  return fmaf(-fmaf(guess, divisor, -value), reciprocal, guess);
}

// 1 / x, correctly rounded, for an x between 2^-120 and 2^120.
__device__ float reciprocal_of(float x) {
  float guess;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
  return fmaf(guess, fmaf(-x, guess, 1.0f), guess);
}

__device__ uint2 encode(const Packet& packet, float divisor) {
  const float reciprocal = reciprocal_of(divisor);
  const auto word = [&](const float* four) {
    const auto quotient = [&](int i) { return divide(four[i], divisor, reciprocal); };
    // This way the second conversion merges with the first.
    uint32_t codes;
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, "
        "%4, %3;"
        "  mov.b32 %0, {low, high}; }"
        : "=r"(codes)
        : "f"(quotient(0)), "f"(quotient(1)), "f"(quotient(2)), "f"(quotient(3)));
    return codes;
  };
  return {word(packet.at), word(packet.at + 4)};
}

// One thread's part of a row.
template <class T, Step TheStep, bool ByBlock>
class RowPart {
 public:
  __device__ explicit RowPart(const Arguments& arguments)
      : arguments_(arguments),
        row_(blockIdx.x * blockDim.y + threadIdx.y),
        first_col_((blockIdx.y * kHeld * blockDim.x + threadIdx.x) * kPacket),
        step_(blockDim.x * kPacket) {}

  __device__ void run() {
    const T* x = static_cast<const T*>(arguments_.x) + row_ * arguments_.x_stride;
    uint8_t* q = arguments_.q + row_ * arguments_.q_stride;
    float* scales = arguments_.scales + row_ * arguments_.scale_row_stride;
    pin(x), pin(q), pin(scales);
    if (TheStep == Step::kNorm && row_ == 0 && arguments_.weight) prefetch_weights();
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (row_ >= arguments_.rows) return;
    if (__builtin_expect(arguments_.has_row_map, false)) {
      if (!arguments_.row_map.in_use(row_)) return;
      x += (arguments_.row_map.source(row_) - row_) * arguments_.x_stride;
    }
    prepare(x);
    find_amax();
    find_scales();
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const uint2 codes = encode(values_[i], divisors_[i % kScales]);
      store_if(is_inside(i), reinterpret_cast<uint2*>(q + col(i)), codes);
      if (ByBlock) {
        store_if(is_inside(i) && threadIdx.x % kBlockLanes == 0,
                 scales + col(i) / kBlockCols * arguments_.scale_col_stride, scales_[i % kScales]);
      }
    }
    if (!ByBlock) store_if(threadIdx.x == 0, scales, scales_[0]);
  }

 private:
  static constexpr int kScales = ByBlock ? kHeld : 1;

  __device__ uint32_t col(int packet) const { return first_col_ + packet * step_; }
  __device__ bool is_inside(int packet) const { return col(packet) < arguments_.cols; }

  // Loads this thread's packets of a row. Those that don't exist have `absent` in each word.
  __device__ void load(RawPacket<T> (&packets)[kHeld], const T* row, uint32_t absent = 0) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const uint4 bits =
          load_if(is_inside(i) && (!absent || row), reinterpret_cast<const uint4*>(row + col(i)),
                  {absent, absent, absent, absent});
      packets[i] = {{bits.x, bits.y, bits.z, bits.w}};
    }
  }

  // In a model, the norm's weights have left the cache since their last use.
  __device__ void prefetch_weights() const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (is_inside(i))
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const T*>(arguments_.weight) + col(i)));
    }
  }

  __device__ void prepare(const T* x) {
    RawPacket<T> raw[kHeld], other[kHeld] = {};  // `other` has the norm's weights, or the ups.
    load(raw, x);
    if (TheStep == Step::kNorm) load(other, static_cast<const T*>(arguments_.weight), pack<T>(1.0f, 1.0f));
    if (TheStep == Step::kGate) load(other, x + arguments_.cols);
    const auto set_values = [&](auto&& function) {
#pragma unroll
      for (int i = 0; i < kThreadCols; ++i) {
        const int packet = i / kPacket, at = i % kPacket;
        values_[packet].at[at] =
            function(unpack<T>(raw[packet].words, at), unpack<T>(other[packet].words, at));
      }
    };
    if constexpr (TheStep == Step::kNone) {
      set_values([](float value, float) { return value; });
    } else if constexpr (TheStep == Step::kNorm) {
      float squares = 0.0f;
      set_values([&](float value, float) { return squares = fmaf(value, value, squares), value; });
      const float inverse_rms =
          rsqrtf(sum_over_row(squares) / static_cast<int>(arguments_.cols) + arguments_.eps);
      // Widening x again takes fewer registers than keeping it wide.
#pragma unroll
      for (RawPacket<T>& packet : raw) {
#pragma unroll
        for (uint32_t& word : packet.words) asm volatile("" : "+r"(word));
      }
      set_values([&](float value, float weight) { return value * inverse_rms * weight; });
    } else {
      with_activation<TheStep == Step::kGate>(arguments_.activation, [&](auto known) {
        constexpr fp8mm_activation kActivation = decltype(known)::value;
        using Math = std::conditional_t<kActivation == FP8MM_SWIGLU, QuantizingMath, FastMath>;
        set_values([](float value, float up) { return activate<Math>(kActivation, value, up); });
      });
    }
  }

  // Adds in the order of find_inverse_rms().
  __device__ static float sum_over_row(float sum) {
    constexpr int kWarps = kMaxNormThreads / kWarpThreads;
    __shared__ float by_warp[kWarps];
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2) sum += shuffle_xor(sum, distance);
    if (lane_index() == 0) by_warp[warp_index()] = sum;
    if (threadIdx.x < kWarps && threadIdx.x * kWarpThreads >= blockDim.x) by_warp[threadIdx.x] = 0.0f;
    __syncthreads();
    sum = by_warp[0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) sum += by_warp[warp];
    return sum;
  }

  __device__ void find_amax() {
    const auto over_packets = [&](auto&& magnitude) {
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
    };
    // fmaxf ignores NaN, but not infinity.
    if (__builtin_expect(over_packets([](float value) { return fabsf(value); }) == INFINITY, false))
      over_packets([](float value) { return fabsf(fmaf(value, 0.0f, value)); });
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
  }

  __device__ void find_scales() {
    // Below kTiny, the remainders in divide() would underflow, so the values and their divisor are raised.
    constexpr float kTiny = 0x1p-50f, kRaising = 0x1p64f, kLeastScale = 0x1p-126f;
    bool raises = false;
#pragma unroll
    for (int i = 0; i < kScales; ++i) {
      const bool is_tiny = amax_[i] < kTiny;
      const float amax = is_tiny ? amax_[i] * kRaising : fminf(amax_[i], arguments_.amax_limit);
      const uint32_t bits = to_bits(fmaxf(divide(amax, kLargest, 1 / kLargest), kLeastScale * kRaising));
      divisors_[i] = from_bits((bits + arguments_.rounding) & ~arguments_.rounding);
      scales_[i] = is_tiny ? divisors_[i] / kRaising : divisors_[i];
      raises |= is_tiny && amax > 0.0f;
    }
    if (__builtin_expect(!raises, true)) return;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
#pragma unroll
      for (float& value : values_[i].at) value *= amax_[i % kScales] < kTiny ? kRaising : 1.0f;
    }
  }

  const Arguments& arguments_;
  const uint32_t row_, first_col_, step_;
  Packet values_[kHeld];
  float amax_[kScales], scales_[kScales], divisors_[kScales];
};

template <class T, Step TheStep, bool ByBlock>
__global__ void __launch_bounds__(kMaxThreads, 1)
    quantize_usual_rows(const __grid_constant__ Arguments arguments) {
  RowPart<T, TheStep, ByBlock>(arguments).run();
}

// Indexed by Step, and by whether the scales are for blocks.
template <class T, Step... Steps>
const void* const kByStep[sizeof...(Steps)][2] = {
    {as_function(quantize_usual_rows<T, Steps, false>), as_function(quantize_usual_rows<T, Steps, true>)}...};

const auto& quantizers(fp8mm_type type) {
  return type == FP8MM_BFLOAT16 ? kByStep<BFloat16, Step::kNone, Step::kNorm, Step::kActivation, Step::kGate>
                                : kByStep<Half, Step::kNone, Step::kNorm, Step::kActivation, Step::kGate>;
}

Step step_of(const Quantize& job) {
  if (job.norm.present) return Step::kNorm;
  return !job.activation ? Step::kNone : is_gated(job.activation) ? Step::kGate : Step::kActivation;
}

}  // namespace

bool suits_quantizer(const Quantize& job, const Device& device) {
  const Scale& scale = job.scale;
  if (job.meta.type || job.transposed.type || job.fixed_scale || job.q.type != FP8MM_E4M3 ||
      bytes_of(job.x.type) != 2 || job.rows == 0 || job.cols == 0 || scale.block_rows != 1 ||
      !has_whole_packets(job) || device.architecture != "sm90")
    return false;
  // Under a lower limit, a quotient could overflow.
  if (job.amax_limit < kLargest) return false;
  // A gate on 32 values takes a thread long, so few rows are better spread over more threads.
  if (is_gated(job.activation) && job.rows * job.cols < int64_t{device.units} * kUsualThreads * kThreadCols)
    return false;
  if (job.norm.weight.type && job.norm.weight.type != job.x.type) return false;
  constexpr int64_t kMostBlocksAcross = 65535;
  const int64_t most_threads = job.norm.present ? kMaxNormThreads
                               : scale.by_row() ? kMaxThreads
                                                : kMostBlocksAcross * kUsualThreads;
  return (scale.by_row() || scale.block_cols == kBlockCols) && job.cols <= most_threads * kThreadCols;
}

Status quantize(const Quantize& job, const Device& device, void* stream) {
  const Arguments arguments{job.x.data,
                            job.norm.weight.type ? job.norm.weight.data : nullptr,
                            static_cast<uint8_t*>(job.q.data),
                            static_cast<float*>(job.scale.values.data),
                            job.x.row_stride,
                            job.q.row_stride,
                            job.scale.values.row_stride,
                            job.scale.values.col_stride,
                            static_cast<uint32_t>(job.rows),
                            static_cast<uint32_t>(job.cols),
                            job.norm.eps,
                            job.amax_limit,
                            job.power_of_two ? (1u << kFloatMantissaBits) - 1 : 0,
                            job.activation,
                            job.row_map.sources.type || job.row_map.counts.type,
                            job.row_map};
  const bool by_block = !job.scale.by_row();
  const int64_t row_threads = round_up(divide_up(job.cols, kThreadCols), kWarpThreads);
  const int64_t across = by_block && !job.norm.present ? divide_up(row_threads, kUsualThreads) : 1;
  const int64_t threads = round_up(divide_up(row_threads, across), kWarpThreads);
  // The device starts blocks too slowly for one each to serve many narrow rows.
  const int64_t down = threads == kWarpThreads && !job.norm.present ? kUsualThreads / kWarpThreads : 1;
  return launch({quantizers(job.x.type)[static_cast<int>(step_of(job))][by_block],
                 dim3(divide_up(job.rows, down), across), dim3(threads, down)},
                &arguments, device, stream);
}

Status load_quantizer(const Device& device) {
  Status status;
  for (fp8mm_type type : {FP8MM_BFLOAT16, FP8MM_FLOAT16}) {
    for (const auto& pair : quantizers(type)) {
      for (const void* function : pair) {
        if (status.ok() && device.architecture == "sm90") status = load(function);
      }
    }
  }
  return status;
}

}  // namespace fp8mm::cuda::sm90

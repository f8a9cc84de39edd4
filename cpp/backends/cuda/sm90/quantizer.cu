// Says which jobs the kernel of quantizer.cuh takes, and launches it.
#include "backends/cuda/sm90/quantizer.hpp"

#include "backends/cuda/sm90/quantizer.cuh"

namespace fp8mm::cuda::sm90 {
namespace {

using namespace quantizer;

constexpr int kUsualThreads = 128;  // A block's size where the row doesn't set it.

// Indexed by Step, and by whether the scales are for blocks.
template <class T, Step... Steps>
const void* const kByStep[sizeof...(Steps)][2] = {
    {as_function(quantize_usual_rows<T, Steps, false>), as_function(quantize_usual_rows<T, Steps, true>)}...};

template <class T>
const auto& quantizers() {
  return kByStep<T, Step::kNone, Step::kActivation, Step::kGate, Step::kNorm, Step::kNormInAnyLayout>;
}

const auto& quantizers(fp8mm_type type) {
  return type == FP8MM_BFLOAT16 ? quantizers<BFloat16>() : quantizers<Half>();
}

Step step_of(const Quantize& job) {
  if (job.norm.present) return has_whole_packets(job) ? Step::kNorm : Step::kNormInAnyLayout;
  return !job.activation ? Step::kNone : is_gated(job.activation) ? Step::kGate : Step::kActivation;
}

}  // namespace

bool suits_quantizer(const Quantize& job, const Device& device) {
  const Scale& scale = job.scale;
  if (job.meta.type || job.transposed.type || job.fixed_scale || job.q.type != FP8MM_E4M3 ||
      bytes_of(job.x.type) != 2 || job.rows == 0 || job.cols == 0 || scale.block_rows != 1 ||
      !(job.norm.present ? job.cols % kPacket == 0 : has_whole_packets(job)) || device.architecture != "sm90")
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
                            1.0f / job.cols,
                            job.norm.eps,
                            job.amax_limit,
                            job.power_of_two ? (1u << kFloatMantissaBits) - 1 : 0,
                            job.activation,
                            job.row_map.sources.type || job.row_map.counts.type,
                            job.row_map,
                            job.x.col_stride,
                            job.norm.weight.col_stride,
                            job.q.col_stride};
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

// Reads packets of x and applies the norm or the activation, for a Quantize or a Transform.
#pragma once

#include "backends/sycl/launch.hpp"
#include "backends/sycl/packets.hpp"

namespace fp8mm::intel {

// Returns 1 / rms of a row, or 1 without a norm. A whole work-group must call it.
template <class Job>
float find_inverse_rms(const Item& item, const Job& job, uint32_t row) {
  if (!job.norm.present) return 1.0f;
  const Rectangle source{static_cast<uint32_t>(job.row_map.source(row)), 0, 1,
                         static_cast<uint32_t>(job.cols)};
  float sum = 0.0f;
  for_each_packet(source, item.index(), kItems, [&](const Place& place) {
    const Packet packet = load_packet(job.x, place);
#pragma unroll
    for (const float value : packet.at) sum = sycl::fma(value, value, sum);
  });
  sum = sycl::reduce_over_group(item.group, sum, sycl::plus<>());
  return sycl::rsqrt(sum / static_cast<float>(source.cols) + job.norm.eps);
}

// This goes element by element, as a packet may begin among the gates and end among the ups.
inline Packet load_swiglu_gradient(const Quantize& job, const Place& place) {
  const uint32_t half = job.cols / 2;
  Packet values = repeat(0.0f);
#pragma nounroll
  for (int i = 0; i < kPacket; ++i) {
    const uint32_t col = (place.col + i) % half;
    const auto load = [&](const Matrix& matrix, uint32_t at) {
      return load_packet(matrix, {place.row, at, 1}).at[0];
    };
    values.rotate(i < place.count ? swiglu_gradient(load(job.x, col), load(job.x, half + col),
                                                    load(job.gradient, col), place.col + i >= half)
                                  : 0.0f);
  }
  return values;
}

// Zeros stand for the elements that don't exist.
template <class Job>
Packet load_prepared(const Job& job, const Place& place, float inverse_rms) {
  if constexpr (std::is_same_v<Job, Quantize>) {
    if (job.gradient.type) return load_swiglu_gradient(job, place);
  }
  const uint32_t row = job.row_map.source(place.row);
  Packet values = load_packet(job.x, {row, place.col, place.count});
  if (!job.norm.present && !job.activation) return values;

  Packet others = repeat(1.0f);  // The norm's weights, or the ups of a gate.
  if (job.norm.weight.type || is_gated(job.activation)) {
    const Place at = job.norm.present ? Place{0, place.col, place.count}
                                      : Place{row, static_cast<uint32_t>(place.col + job.cols), place.count};
    others = load_packet(job.norm.present ? job.norm.weight : job.x, at);
  }
  // The loop is not unrolled, so that a driver compiles each activation once.
#pragma nounroll
  for (int i = 0; i < kPacket; ++i) {
    const float value = values.at[0], other = others.rotate(0.0f);
    const float result =
        job.norm.present ? value * inverse_rms * other : activate(job.activation, value, other);
    values.rotate(i < place.count ? result : 0.0f);
  }
  return values;
}

}  // namespace fp8mm::intel

// The Transform pass. A work-group takes a run of one row at a time: a packet for each work-item, or under a
// norm the whole row.
#include "backends/sycl/encoding.hpp"
#include "backends/sycl/input.hpp"
#include "backends/sycl/portable.hpp"

namespace fp8mm::intel {
namespace {

// The quantiser makes NaN of an infinity, so the values are clamped first.
void store_saturated(const Transform& job, Packet values, const Place& place) {
  const float factor = job.factor.type ? load_float(job.factor, 0, 0) : 1.0f;
  const float largest = format_of(job.y.type).largest;
#pragma unroll
  for (float& value : values.at) value = std::clamp(value * factor, -largest, largest);
  store_quantized({.q = job.y}, place, values, repeat(1.0f));
}

struct TransformRuns {
  Transform job;
  uint32_t width, across;  // A run's columns, and the runs in a row.

  void operator()(const Item& item) const {
    for (int64_t run = item.group_index(); run < job.rows * across; run += item.groups()) {
      const uint32_t row = run / across, col = run % across * width;
      if (!job.row_map.in_use(row)) continue;
      const float inverse_rms = find_inverse_rms(item, job, row);
      const Rectangle area{row, col, 1, std::min<uint32_t>(width, job.cols - col)};
      for_each_packet(area, item.index(), kItems, [&](const Place& place) {
        const Packet values = job.x.type ? load_prepared(job, place, inverse_rms) : Packet{};
        const Packet sums = add_residual(values, job.residual, place);
        is_fp8(job.y.type) ? store_saturated(job, sums, place) : store_packet(sums, job.y, place);
      });
    }
  }
};

}  // namespace

void enqueue(const Transform& job, const Device&, Queue& queue) {
  const uint32_t width = job.norm.present ? job.cols : kItems * kPacket, across = divide_up(job.cols, width);
  launch_groups(queue, job.rows * across, 0, TransformRuns{job, width, across});
}

Functions transform_functions() { return functions_of<TransformRuns>(); }

}  // namespace fp8mm::intel

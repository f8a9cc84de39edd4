// The Transform pass. A work-group takes a run of one row at a time: a packet for each work-item, or under a
// norm the whole row.
#include "backends/sycl/input.hpp"
#include "backends/sycl/portable.hpp"

namespace fp8mm::intel {
namespace {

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
        store_packet(add_residual(values, job.residual, place), job.y, place);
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

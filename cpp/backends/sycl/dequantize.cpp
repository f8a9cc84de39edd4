// Dequantising: neighbouring work-items take neighbouring packets, at any strides.
#include "backends/sycl/launch.hpp"
#include "backends/sycl/packets.hpp"
#include "backends/sycl/portable.hpp"

namespace fp8mm::intel {
namespace {

struct Expand {
  Dequantize job;

  void operator()(const Item& item) const {
    const Decoder decode(job.q.type);
    const Rectangle all{0, 0, static_cast<uint32_t>(job.rows), static_cast<uint32_t>(job.cols)};
    for_each_packet(
        all, item.group_index() * kItems + item.index(), item.groups() * kItems, [&](const Place& place) {
          const Words codes =
              load_codes<kPacket / kWordCodes>(job.q, job.meta, place.row, place.col, place.count);
          Packet values = load_scales(job.scale, place);
#pragma unroll
          for (int i = 0; i < kPacket; ++i) values.at[i] *= decode(codes.at[i / kWordCodes], i % kWordCodes);
          store_packet(values, job.x, place);
        });
  }
};

}  // namespace

void enqueue(const Dequantize& job, const Device&, Queue& queue) {
  launch_groups(queue, divide_up(job.rows * divide_up(job.cols, kPacket), kItems), 0, Expand{job});
}

Functions dequantize_functions() { return functions_of<Expand>(); }

}  // namespace fp8mm::intel

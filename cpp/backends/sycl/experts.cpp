// The passes before and after the products of a mixture of experts: Route and Combine.
#include "backends/gpu/passes/sorting.hpp"
#include "backends/sycl/packets.hpp"
#include "backends/sycl/portable.hpp"
#include "backends/sycl/thread.hpp"

namespace fp8mm::intel {
namespace {

struct SortChoices {
  gpu::Sort sort;

  void operator()(const Item& item) const { sort.run(Thread{item}, item.local<gpu::Sort::Shared>()); }
};

// A work-item sums one packet of a token.
struct CombineExperts {
  Combine job;

  void operator()(const Item& item) const {
    const Rectangle all{0, 0, static_cast<uint32_t>(job.tokens), static_cast<uint32_t>(job.cols)};
    for_each_packet(
        all, item.group_index() * kItems + item.index(), item.groups() * kItems, [&](const Place& place) {
          Packet sum = {};
          for (int64_t rank = 0; rank < job.top; ++rank) {
            const int32_t row = static_cast<const int32_t*>(job.places.data)[place.row * job.top + rank];
            if (row < 0) continue;
            const float weight = load_float(job.weights, place.row, rank);
            const Packet values =
                load_packet(job.sorted, {static_cast<uint32_t>(row), place.col, place.count});
#pragma unroll
            for (int i = 0; i < kPacket; ++i) sum.at[i] = sycl::fma(weight, values.at[i], sum.at[i]);
          }
          store_packet(add_residual(sum, job.residual, place), job.y, place);
        });
  }
};

}  // namespace

void enqueue(const Route& job, const Device&, Queue& queue) {
  const gpu::Sort sort(job);
  launch_groups(queue, sort.blocks(), 0, SortChoices{sort});
}

void enqueue(const Combine& job, const Device&, Queue& queue) {
  launch_groups(queue, divide_up(job.tokens * divide_up(job.cols, kPacket), kItems), 0, CombineExperts{job});
}

Functions expert_functions() { return functions_of<SortChoices, CombineExperts>(); }

}  // namespace fp8mm::intel

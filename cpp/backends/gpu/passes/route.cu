// Launches the sort of sorting.hpp.
#include "backends/gpu/passes/passes.hpp"
#include "backends/gpu/passes/sorting.hpp"
#include "backends/gpu/warp.cuh"

namespace fp8mm::gpu {
namespace {

constexpr int kMaxThreads = 1024;

__global__ void __launch_bounds__(kMaxThreads) sort_choices(const __grid_constant__ Sort sort) {
  __shared__ Sort::Shared shared;
  let_next_kernel_start();
  wait_for_previous_kernel();
  sort.run(Thread(), shared);
}

}  // namespace

Status enqueue(const Route& job, const Device& device, void* stream) {
  const Sort sort(job);
  const int64_t enough = round_up(std::max(job.tokens * job.top, job.experts), kWarpThreads);
  const unsigned threads = std::clamp<int64_t>(enough, kWarpThreads, kMaxThreads);
  return launch({as_function(sort_choices), sort.blocks(), threads}, &sort, device, stream);
}

Status load_route() { return load(as_function(sort_choices)); }

}  // namespace fp8mm::gpu

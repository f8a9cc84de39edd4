#include "backends/cuda/sm90/dense.hpp"

#include <atomic>
#include <utility>

#include "backends/cuda/repack.hpp"
#include "backends/cuda/sm90/cost.hpp"
#include "backends/cuda/sm90/instances.hpp"
#include "backends/cuda/sm90/params.hpp"

namespace fp8mm::cuda::sm90 {
namespace {

// The schedules, of which each kernel offers those that fit its tile.
constexpr Cluster kClusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {4, 1, 1}, {2, 2, 1}, {1, 1, 2}, {1, 1, 3},
                                 {1, 1, 4}, {1, 1, 5}, {1, 1, 6}, {1, 1, 8}, {2, 1, 2}, {1, 2, 2}};

// Coordinates are 32-bit, and a cluster can hang over an edge.
constexpr int64_t kLargestDimension = int64_t{1} << 30;

std::vector<Cluster> clusters_for(const Tile& tile) {
  std::vector<Cluster> clusters;
  std::ranges::copy_if(kClusters, std::back_inserter(clusters),
                       [&](Cluster cluster) { return can_form(tile, cluster); });
  return clusters;
}

Kernel::Description describe(const Instance& instance) {
  const Tile& tile = instance.tile;
  Kernel::Description description{instance.name, tile.m, tile.n, tile.k, tile.fast};
  for (const Cluster& cluster : clusters_for(tile)) {
    description.schedules.push_back(std::to_string(cluster.m) + "x" + std::to_string(cluster.n) + "x" +
                                    std::to_string(cluster.split));
  }
  return description;
}

// The scratch that an operand needs for a copy that TMA can read.
size_t copy_bytes(const Matrix& operand, int64_t rows, int64_t cols) {
  return fits_tma(operand, rows, cols) ? 0 : rows * packed_stride(cols);
}

class Dense final : public CudaKernel {
 public:
  explicit Dense(const Instance& instance)
      : CudaKernel(describe(instance)),
        tile_(instance.tile),
        function_(instance.function),
        clusters_(clusters_for(tile_)) {}

  bool runs_on(const Device& device) const override { return device.architecture == "sm90"; }

  Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const override {
    if (const char* refusal = refuse(gemm)) return {refusal};
    Plan plan;
    if (const char* refusal = make_plan(gemm, device, tile_, clusters_[schedule], plan)) return {refusal};
    Estimate estimate{.microseconds = microseconds(gemm, device, tile_, plan)};
    const size_t a_bytes = copy_bytes(gemm.a, gemm.m, gemm.k), b_bytes = copy_bytes(gemm.b, gemm.n, gemm.k);
    estimate.microseconds += repack_microseconds(a_bytes, device) + repack_microseconds(b_bytes, device);
    estimate.scratch_bytes = a_bytes + b_bytes;
    if (b_bytes) {
      estimate.advice = a_bytes ? "a and b are copied first, because their rows are not contiguous and "
                                  "16-byte aligned; pad them to avoid that"
                                : "b is copied first, because its rows are not contiguous and 16-byte "
                                  "aligned; store it so to avoid that";
    } else if (a_bytes) {
      estimate.advice =
          "a is copied first, because its rows are not contiguous and 16-byte aligned; store it so to avoid "
          "that";
    }
    return estimate;
  }

  // The permission to use all shared memory belongs to a context, and asking for it at every launch is slow.
  Status preload(const Device& device) const override {
    unsigned long long context = 0;
    Status status = check(driver().context_id(nullptr, &context), "finding the context");
    if (!status.ok() || context == prepared_context_) return status;
    status = allow_all_shared_memory(function_, device);
    if (status.ok()) prepared_context_ = context;
    return status;
  }

 private:
  const char* refuse(const Gemm& gemm) const {
    if (gemm.b.type != FP8MM_E4M3) return "b is not e4m3";
    if (gemm.a.type != FP8MM_E4M3 && gemm.a.type != FP8MM_E5M2) return "a is neither e4m3 nor e5m2";
    if (gemm.a.type != tile_.a_format) return "it is compiled for another format of a";
    if (gemm.k == 0) return "k is 0";
    if (std::max({gemm.m, gemm.n, gemm.k}) > kLargestDimension) return "a dimension is over 2^30";
    return nullptr;
  }

  Status enqueue(const Gemm& given, const Device& device, int schedule, void* stream) const override {
    Gemm gemm = given;
    auto* scratch = static_cast<uint8_t*>(gemm.scratch);
    const auto make_readable = [&](Matrix& operand, int64_t rows) {
      const size_t bytes = copy_bytes(operand, rows, gemm.k);
      if (bytes == 0) return Status{};
      const Matrix source = std::exchange(operand, {scratch, operand.type, packed_stride(gemm.k), 1});
      scratch += bytes;
      return repack(source, rows, gemm.k, operand.data, gemm.max_sms, device, stream);
    };
    Status status = preload(device);
    if (status.ok()) status = make_readable(gemm.b, gemm.n);
    if (status.ok()) status = make_readable(gemm.a, gemm.m);
    if (gemm.b.data != given.b.data) gemm.constant_weights = false;

    Plan plan;
    const Cluster& cluster = clusters_[schedule];
    make_plan(gemm, device, tile_, cluster, plan);
    Params params;
    if (status.ok()) status = make_params(gemm, tile_, plan, params);
    if (!status.ok()) return status;
    const dim3 grid(plan.clusters * cluster.n, cluster.m, cluster.split);
    const dim3 shape = cluster.blocks() > 1 ? dim3(cluster.n, cluster.m, cluster.split) : kNoCluster;
    return cuda::launch({function_, grid, dim3(tile_.threads()), shape, plan.shared_bytes}, &params, device,
                        stream);
  }

  const Tile tile_;
  const void* const function_;
  const std::vector<Cluster> clusters_;
  mutable std::atomic<unsigned long long> prepared_context_ = ~0ull;
};

}  // namespace

std::vector<std::unique_ptr<CudaKernel>> dense_kernels() {
  std::vector<std::unique_ptr<CudaKernel>> kernels;
  for (const Instance& instance : instances()) kernels.push_back(std::make_unique<Dense>(instance));
  return kernels;
}

}  // namespace fp8mm::cuda::sm90

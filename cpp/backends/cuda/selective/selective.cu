// The table entries of the selective GEMM. A schedule is the number of blocks that split k.
#include "backends/cuda/selective/selective.hpp"

#include "backends/cuda/selective/kernel.cuh"

namespace fp8mm::cuda::selective {
namespace {

std::vector<std::string> schedule_names() {
  std::vector<std::string> names;
  for (int blocks = 1; blocks <= kMaxCluster; ++blocks) names.push_back("split" + std::to_string(blocks));
  return names;
}

template <int Rows>
class Selective final : public GpuKernel {
 public:
  Selective()
      : GpuKernel({.name = "selective_" + std::to_string(Rows) + "x" + std::to_string(kTileN),
                   .tile_m = Rows,
                   .tile_n = kTileN,
                   .tile_k = kBundleCols,
                   .schedules = schedule_names(),
                   .takes = kResidual,
                   .needs = kSelective}) {}

  bool runs_on(const Device& device) const override {
    return has_clusters(device) && device.shared_bytes >= kSharedBytes;
  }

  Estimate estimate(const Gemm& gemm, const Device& device, int schedule) const override {
    const int blocks = schedule + 1;
    if (device.clusters[blocks] == 0) return {.refusal = "the device can't run clusters of that size"};
    if (gemm.max_sms && gemm.max_sms < blocks) return {.refusal = "its cluster is larger than max_sms"};
    return {.microseconds = microseconds(gemm, device, blocks),
            .advice = has_aligned_columns(gemm)
                          ? nullptr
                          : "b is read slowly, as its columns aren't aligned; make its address, its column "
                            "stride and n multiples of 16"};
  }

  Status preload(const Device& device) const override {
    return permit_.ensure({function(1), function(2), function(4)}, device);
  }

 private:
  static constexpr int kSharedBytes = sizeof(Shared<Rows>);

  // The kernel for an a whose elements have this many bytes.
  static const void* function(int bytes) {
    if (bytes == 1) return as_function(multiply<Rows, uint8_t>);
    return bytes == 2 ? as_function(multiply<Rows, uint16_t>) : as_function(multiply<Rows, uint32_t>);
  }

  // How many columns are needed is unknown here, so this assumes a typical share.
  static double microseconds(const Gemm& gemm, const Device& device, int blocks) {
    constexpr double kShare = 0.3, kLaunchUs = 1.0, kRoundUs = 1.8, kPeerUs = 0.1;
    // Fitted on an H200: the time in which each of a block's warps finishes a bundle.
    constexpr double kBundleUs = 0.65 + 0.3 * Rows / kMmaCols;
    constexpr double kBlockBytesPerUs = kWarps * kBundleCols * kTileN / kBundleUs, kShareOfBandwidth = 0.85;
    const int64_t row_tiles = gemm.batch_invariant ? 1 : divide_up(gemm.m, Rows);
    const int64_t tiles = row_tiles * divide_up(gemm.n, kTileN);
    const int at_once = std::min(resident_blocks(Rows) * device.clusters[blocks],
                                 gemm.max_sms ? gemm.max_sms / blocks : INT32_MAX);
    const auto waves = static_cast<double>(divide_up(tiles, at_once));
    const auto rounds = static_cast<double>(divide_up(gemm.k, blocks * kRoundCols));
    const double tile_bytes = kShare * kTileN * static_cast<double>(gemm.k);
    return kLaunchUs + waves * (rounds * kRoundUs + blocks * kPeerUs) +
           std::max(waves * tile_bytes / blocks / kBlockBytesPerUs,
                    static_cast<double>(tiles) * tile_bytes / (kShareOfBandwidth * device.bytes_per_us));
  }

  Status enqueue(const Gemm& gemm, const Device& device, int schedule, void* stream) const override {
    if (Status status = preload(device); !status.ok()) return status;
    // The order of a sum depends on which columns its tile needs, so with batch_invariant each row gets a
    // tile to itself.
    const int tile_rows = gemm.batch_invariant ? 1 : Rows;
    const Params params{gemm, tile_rows, static_cast<uint32_t>(divide_up(gemm.m, tile_rows)),
                        static_cast<uint32_t>(divide_up(gemm.n, kTileN))};
    constexpr unsigned kMaxSide = UINT16_MAX;
    const unsigned blocks = schedule + 1, clusters = gemm.max_sms ? gemm.max_sms / blocks : UINT32_MAX;
    const unsigned down = std::min({params.row_tiles, clusters, kMaxSide});
    const unsigned across = std::min({params.column_tiles, clusters / down, kMaxSide});
    return cuda::launch(
        {function(bytes_of(gemm.a.type)), dim3(blocks, down, across), kThreads, blocks, kSharedBytes},
        &params, device, stream);
  }

  SharedMemoryPermit permit_;
};

}  // namespace

KernelList make_kernels() {
  KernelList kernels;
  kernels.push_back(std::make_unique<Selective<8>>());
  kernels.push_back(std::make_unique<Selective<16>>());
  return kernels;
}

}  // namespace fp8mm::cuda::selective

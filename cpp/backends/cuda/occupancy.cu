#include "backends/cuda/occupancy.hpp"

namespace fp8mm::cuda {
namespace {

__global__ void probe(int) {}

}  // namespace

bool has_code() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, probe);
  return error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction;
}

Status count_clusters(Device& device) {
  // If the driver compiled this code from an older GPU's PTX, the kernels know no clusters and don't wait for
  // the previous kernel. The device must then count as having no clusters.
  constexpr int kHopper = 90;
  cudaFuncAttributes attributes;
  Status status = check(cudaFuncGetAttributes(&attributes, probe), "describing the device");
  if (!status.ok() || attributes.ptxVersion < kHopper) return status;
  status = allow_all_shared_memory(as_function(probe), device);
  for (unsigned size = 1; size <= kMaxCluster && status.ok(); ++size) {
    cudaLaunchAttribute cluster = {};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {size, 1, 1};
    cudaLaunchConfig_t config = {};
    config.gridDim = size;
    config.blockDim = 1;
    config.dynamicSmemBytes = device.shared_bytes;
    config.attrs = &cluster;
    config.numAttrs = 1;
    // A size that this GPU can't form only rules out the schedules that need it.
    if (cudaOccupancyMaxActiveClusters(&device.clusters[size], probe, &config) != cudaSuccess)
      device.clusters[size] = 0;
  }
  return status;
}

}  // namespace fp8mm::cuda

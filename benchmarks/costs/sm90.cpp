// The cost model of sm90 with constants and factors that fit.py can change. That script writes the two
// included files.
#include <cstdio>
#include <map>

#include "backends/cuda/sm90/cost.hpp"
#include "backends/cuda/sm90/support.hpp"
#include "problem.hpp"

extern "C" {
double constants[256];
fp8mm::cuda::sm90::Factors factors[256];  // In the order of the kernels' names.
}

#include "cost.inc"

namespace fp8mm::cuda::sm90 {
namespace {

const std::map<std::string, Tile> kTiles{
#include "tiles.inc"
};

struct Sample {
  Gemm gemm;
  Device device;
  Tile tile;
  Plan plan;
  const Factors& own;
};

std::vector<Sample> samples;

}  // namespace

// Returns whether that kernel and schedule are still in the table, and take the problem.
extern "C" bool add(const char* problem, const char* kernel, const char* schedule, int units,
                    double bytes_per_us, const int* clusters) {
  if (!kTiles.contains(kernel)) return false;
  const Tile& tile = kTiles.at(kernel);
  const Gemm gemm = parse_problem(problem);
  Sample sample{
      oriented(gemm, tile), {}, tile, {}, factors[std::distance(kTiles.begin(), kTiles.find(kernel))]};
  sample.device.units = units;
  sample.device.bytes_per_us = bytes_per_us;
  std::copy_n(clusters, sample.device.clusters.size(), sample.device.clusters.begin());
  Cluster cluster;
  std::sscanf(schedule, "%dx%dx%d", &cluster.m, &cluster.n, &cluster.split);
  if (tile.transposed) std::swap(cluster.m, cluster.n);
  if (refuse(gemm, tile) || make_plan(sample.gemm, sample.device, tile, cluster, sample.plan)) return false;
  samples.push_back(sample);
  return true;
}

extern "C" void estimate(double* times) {
  for (const Sample& each : samples)
    *times++ = microseconds(each.gemm, each.device, each.tile, each.plan, each.own);
}

}  // namespace fp8mm::cuda::sm90

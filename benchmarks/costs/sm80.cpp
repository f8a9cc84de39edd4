// The cost model of sm80 with constants that fit.py can change. That script writes the two included files.
#include <cstdio>
#include <map>

#include "problem.hpp"

extern "C" {
double constants[256];
}

#include "cost.inc"

namespace fp8mm::cuda::sm80 {
namespace {

const std::map<std::string, Tile> kTiles{
#include "tiles.inc"
};

struct Sample {
  Gemm gemm;
  Device device;
  Tile tile;
  int split;
};

std::vector<Sample> samples;

}  // namespace

// Returns whether that kernel is still in the table. The timings must be from a Hopper GPU.
extern "C" bool add(const char* problem, const char* kernel, const char* schedule, int units,
                    double bytes_per_us, const int*) {
  if (!kTiles.contains(kernel)) return false;
  const Device device{.architecture = "sm90",
                      .units = units,
                      .shared_bytes = kLargestSharedBytes,
                      .bytes_per_us = bytes_per_us};
  Sample sample{parse_problem(problem), device, kTiles.at(kernel), 1};
  std::sscanf(schedule, "split%d", &sample.split);
  samples.push_back(sample);
  return true;
}

extern "C" void estimate(double* times) {
  for (const Sample& each : samples) *times++ = microseconds(each.gemm, each.device, each.tile, each.split);
}

}  // namespace fp8mm::cuda::sm80

// The cost model of sm90_registers with constants that fit.py can change. That script writes the two included
// files.
#include <map>

#include "problem.hpp"

extern "C" {
double constants[256];
}

#include "cost.inc"

namespace fp8mm::cuda::sm90_registers {
namespace {

const std::map<std::string, Tile> kTiles{
#include "tiles.inc"
};

struct Sample {
  Gemm gemm;
  Device device;
  Tile tile;
  Plan plan;
};

std::vector<Sample> samples;

}  // namespace

// Returns whether that kernel and schedule are still in the table, and take the problem.
extern "C" bool add(const char* problem, const char* kernel, const char* schedule, int units,
                    double bytes_per_us, const int* clusters) {
  if (!kTiles.contains(kernel)) return false;
  Sample sample{
      parse_problem(problem), {.units = units, .bytes_per_us = bytes_per_us}, kTiles.at(kernel), {}};
  std::copy_n(clusters, sample.device.clusters.size(), sample.device.clusters.begin());
  const auto found = std::ranges::find(kSchedules, std::string_view(schedule), &Schedule::name);
  if (found == std::end(kSchedules) ||
      make_plan(sample.gemm, sample.device, sample.tile, *found, sample.plan))
    return false;
  samples.push_back(sample);
  return true;
}

extern "C" void estimate(double* times) {
  for (const Sample& each : samples) *times++ = microseconds(each.gemm, each.device, each.tile, each.plan);
}

}  // namespace fp8mm::cuda::sm90_registers

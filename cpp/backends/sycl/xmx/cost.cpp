// Counts instructions and bytes. None of the constants was timed on a GPU.
#include "backends/sycl/xmx/cost.hpp"

#include "backends/sycl/cost.hpp"
#include "backends/sycl/xmx/support.hpp"

namespace fp8mm::intel::xmx {
namespace {

// The vector engines in an Xe core. Each runs whole sub-groups, beside an XMX unit of its own.
constexpr int kEngines = 8;

// These constants count the cycles of one engine.
constexpr double kMultiplyCycles = 8;
// For a word in each lane: the instructions that Intel's compiler makes of it.
constexpr double kWidenCycles = 8;
constexpr double kElementCycles = 8;  // To load or store an element in each lane, with its address.

double cycles_of_part(const Gemm& gemm, const Tile& tile, bool block_loads) {
  const int atoms = tile.atoms_along_m() * tile.atoms_along_n();
  // In a step, a lane widens each of its words twice. A word of a holds two codes, and a word of b four.
  const int a_words = tile.part_m, b_words = tile.atoms_along_n() * kStepK / 4;
  const double widening =
      2 * (tile.kind == Kind::kFloats ? 3 * b_words / 2 : a_words + b_words) * kWidenCycles;
  const double loading = block_loads ? 0 : (2 * a_words + 4 * b_words) * kElementCycles;
  const double step = std::max(2 * atoms * kMultiplyCycles, widening + loading);
  constexpr double kScaleCycles = 3;  // For a sum in each lane.
  const double scaling = tile.kind == Kind::kDense ? 0 : atoms * kAtomRows * kScaleCycles;
  return divide_up(gemm.k, kStepK) * step + divide_up(gemm.k, scale_cols(gemm)) * scaling +
         atoms * kAtomRows * kElementCycles;
}

}  // namespace

Estimate estimate_cost(const Gemm& gemm, const Device& device, const Tile& tile) {
  const int64_t tiles = gpu::count_tiles(gemm, tile.m, tile.n);
  // Parts beyond the matrix do nothing.
  const int64_t rows = gemm.grouped() ? divide_up(gemm.m, gemm.batch) : gemm.m;
  const int64_t parts = divide_up(std::min<int64_t>(rows, tile.m), tile.part_m) *
                        divide_up(std::min<int64_t>(gemm.n, tile.n), tile.part_n);
  // Engines stay idle unless a core has other work-groups to run.
  const bool shares_cores = !gemm.max_sms && tiles > device.units;
  const int64_t engines = shares_cores ? parts : round_up(parts, kEngines);
  const bool block_loads = allows_block_loads(gemm);
  const double operations = engines * kAtomCols * cycles_of_part(gemm, tile, block_loads);
  return {.microseconds = microseconds(gemm, device, tiles, operations, weight_bytes(gemm)),
          .advice = block_loads
                        ? nullptr
                        : "it reads an element at a time; make the rows of a contiguous and 16-byte aligned"};
}

}  // namespace fp8mm::intel::xmx

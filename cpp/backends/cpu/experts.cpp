// The passes before and after the products of a mixture of experts.
#include <span>
#include <utility>

#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/passes.hpp"
#include "backends/cpu/row_tasks.hpp"

namespace fp8mm::cpu {

// A counting sort. It reads each id once, so even an id that changes during the call can't cause an access
// out of bounds.
void run_pass(const Route& route, const RowKernels&, int) {
  auto* const sizes = static_cast<int32_t*>(route.sizes.data);
  auto* const sources = static_cast<int32_t*>(route.sources.data);
  auto* const places = static_cast<int32_t*>(route.places.data);
  std::fill_n(sizes, route.experts, 0);
  for (int64_t token = 0; token < route.tokens; ++token) {
    for (int64_t rank = 0; rank < route.top; ++rank) {
      const int64_t id = load_integer(route.ids, token, rank);
      const bool known = id >= 0 && id < route.experts;
      places[token * route.top + rank] = known ? static_cast<int32_t>(id) : -1;
      if (known) ++sizes[id];
    }
  }
  // While the choices are placed, `sizes` holds each expert's next row.
  int32_t total = 0;
  for (int64_t id = 0; id < route.experts; ++id) total += std::exchange(sizes[id], total);
  for (int32_t token = 0; token < route.tokens; ++token) {
    for (int32_t& place : std::span(places + token * route.top, route.top)) {
      if (place < 0) continue;
      place = sizes[place]++;
      sources[place] = token;
    }
  }
  for (int64_t id = route.experts - 1; id > 0; --id) sizes[id] -= sizes[id - 1];
  sizes[route.experts] = total;
  std::fill(sources + total, sources + route.tokens * route.top, 0);
}

void run_pass(const Combine& pass, const RowKernels& kernels, int threads) {
  const int64_t elements = std::min<int64_t>(pass.cols, kPiece) * (pass.top + 1);
  for_each_cell(pass.tokens, divide_up(pass.cols, kPiece), elements, threads, [&](int64_t token, int64_t i) {
    const Range cols = nth_part(all_of(pass.cols), i, kPiece);
    alignas(kCacheLine) float sums[kPiece], values[kPiece];
    std::fill_n(sums, padded(cols), 0.0f);
    for (int64_t rank = 0; rank < pass.top; ++rank) {
      const int64_t place = load_integer(pass.places, 0, token * pass.top + rank);
      if (place < 0) continue;
      read_floats(kernels, row_of(pass.sorted, place), cols, values);
      kernels.add_weighted(sums, padded(cols), read_float(kernels, row_of(pass.weights, token), rank),
                           values);
    }
    finish_piece(kernels, {.residual = pass.residual}, sums, nullptr, pass.y, token, cols);
  });
}

}  // namespace fp8mm::cpu

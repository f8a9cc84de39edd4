// How a task walks along k. A slice is what one call of a micro-kernel sums: it ends at every multiple of
// tile_k, and wherever a scale changes unless the kernel handles that. A stretch is as many slices as the
// packed rows of a have room for.
#pragma once

#include <span>

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

struct Slice {
  Range k;
  int offset;  // Where it starts in the packed stretch, in which every slice is padded.
  // What to prefetch: `ahead` columns further on, and in the next rows if next_rows is set. That is the next
  // tile_k or, after the last, the start of the stretch.
  bool next_rows;
  int ahead;
};

using Stretch = std::span<const Slice>;

// `rows` is how many of the rows one call of the micro-kernel reads.
inline void aim_prefetch(Codes& codes, int rows, const Slice& slice) {
  codes.next = reinterpret_cast<uintptr_t>(codes.data) + slice.ahead * bytes_of(codes.type) +
               (slice.next_rows ? rows * codes.stride : 0);
}

// The run for the kernel's multiply_runs; 0 if it has none, or if the call's blocks don't suit it.
int run_within_tiles(const Gemm& gemm, const GemmKernel& kernel);

// The stretch that starts at `first`, which is below k. `slices` has room for packed_k / kStep.
Stretch cut_stretch(const Gemm& gemm, int64_t first, const GemmKernel& kernel, int packed_k, Slice* slices);

// The usual length of a slice.
int slice_depth(const Gemm& gemm, const GemmKernel& kernel);

}  // namespace fp8mm::cpu

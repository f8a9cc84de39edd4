// The GEMM kernel for gfx942 and gfx950.
//
// A block computes whole tiles, one after another, and each of its waves an interleaved share of 16x16
// pieces. LDS holds one step of k for both operands, while the next steps wait in registers; CK's pipeline
// moves them and issues the FP8 matrix instructions, which sum in float32. The epilogue then reuses that LDS.
// In decode, blocks may split k.
#pragma once

#include "backends/gpu/warp.cuh"
#include "backends/hip/ck/block_mainloop.cuh"
#include "backends/hip/ck/epilogue.cuh"
#include "backends/hip/ck/tile_order.cuh"

namespace fp8mm::hip::xdl {

// The kernel's argument, read anew. The compiler would otherwise load all of it before the first tile, and
// run out of scalar registers.
__device__ inline const Gemm& argument() {
  auto* address = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(address));
  return *(const Gemm*)address;  // Only a C-style cast can leave the constant address space.
}

// Tells the compiler that all lanes agree.
__device__ inline int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

// The compiler would keep the six lane masks of gpu::running_sum() in scalar registers throughout a tile, and
// block scales leave none for that.
struct FrugalThread : gpu::Thread {
  template <class T>
  __device__ static T running_sum(T value) {
    int own = lane();
    asm volatile("" : "+v"(own));
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const T below = gpu::shuffle_up(value, distance);
      if (own >= distance) value += below;
    }
    return value;
  }
};

struct Columns {
  int first, count;
};

// The columns of this block's part of k. Parts are whole steps, so the last parts of a short k may be empty.
template <Tile kTile>
__device__ Columns own_columns(int k) {
  if constexpr (!kTile.is_for_decode()) return {0, k};
  const int steps = (k - 1) / kTile.k + 1, length = ((steps - 1) / gridDim.y + 1) * kTile.k;
  const int first = min(own_part<kTile>() * length, k);
  return {first, min(length, k - first)};
}

__device__ inline Rows rows_of(const Matrix& operand, int64_t matrix, int64_t first, int count,
                               Columns columns) {
  const char* data = static_cast<const char*>(operand.data) + matrix * operand.batch_stride + columns.first;
  return {data + first * operand.row_stride, count, static_cast<int>(operand.row_stride), columns.count};
}

// Rows past the tile's last row repeat that row, and their sums are not stored.
template <Tile kTile>
__device__ __forceinline__ void multiply_window(const Gemm& gemm, const Window& window, auto& mainloop,
                                                auto& lds) {
  const auto a_row = [&](int row) { return gpu::a_row_of(gemm, window.row + min(row, window.rows - 1)); };
  const auto b_row = [&](int col) { return gpu::b_row_of(gemm, window.col + min(col, window.cols - 1)); };
  const bool gathered = gemm.routing.a_rows.type;
  const int first_a = gathered ? 0 : window.row, first_b = b_row(0);
  const Columns columns = own_columns<kTile>(gemm.k);
  const Rows a =
      rows_of(gemm.a, window.a_matrix, first_a, gathered ? gemm.routing.a_height : window.rows, columns);
  const Rows b = rows_of(gemm.b, window.b_matrix, first_b, b_row(kTile.n) + 1 - first_b, columns);
  const auto a_source = [&](int row) { return a_row(row) - first_a; };
  const auto b_source = [&](int col) { return b_row(col) - first_b; };
  if constexpr (kTile.has_block_scales()) {
    mainloop.run(a, a_source, ScaleRow(gemm.a_scale, window.a_matrix, a_row(threadIdx.x)), b, b_source,
                 ScaleRow(gemm.b_scale, window.b_matrix, b_row(threadIdx.x)), columns.first, lds);
  } else {
    mainloop.run(a, a_source, b, b_source, lds);
  }
}

template <Tile kTile>
__device__ __forceinline__ void multiply_tiles() {
  using Loop = std::conditional_t<kTile.has_block_scales(), BlockMainloop<kTile>, Mainloop<kTile>>;
  using Thread = std::conditional_t<kTile.has_block_scales(), FrugalThread, gpu::Thread>;
  __shared__ union {
    typename Loop::Storage operands;
    typename Epilogue<kTile>::Storage epilogue;
  } lds;

  for (uint32_t index = blockIdx.x;; index += gridDim.x) {
    const Gemm& gemm = argument();
    const int n = gemm.n;
    const uint32_t matrices = gemm.a_batch(), tiles_n = (n - 1) / kTile.n + 1;
    const uint32_t tiles_m =
        gemm.grouped() ? gpu::count_row_tiles(gemm, kTile.m) : (static_cast<int>(gemm.m) - 1) / kTile.m + 1;
    if (index >= matrices * tiles_m * tiles_n) return;
    const TileIndex tile = tile_at(index, matrices, tiles_m, tiles_n);
    const gpu::TileRows rows = gpu::find_tile_rows(Thread(), gemm, tile.matrix * tiles_m + tile.m, kTile.m);
    if (rows.empty()) continue;
    const int row = uniform(rows.first), col = tile.n * kTile.n;
    const Window window{
        uniform(rows.a_matrix), uniform(rows.b_matrix), row, col, min(uniform(rows.end) - row, kTile.m),
        min(n - col, kTile.n)};
    if (uniform(rows.past_groups)) {
      Epilogue<kTile>::clear(argument(), window);
      continue;
    }

    const Epilogue<kTile> epilogue(argument(), window);
    Loop mainloop;
    multiply_window<kTile>(argument(), window, mainloop, lds.operands);
    epilogue.run(argument(), mainloop, lds.epilogue);
  }
}

template <Tile kTile>
__global__ __launch_bounds__(kTile.threads(), kTile.waves_per_simd()) void multiply(Gemm) {
  // The host needs only the kernel's name, and CK's templates take long to instantiate.
#if defined(__HIP_DEVICE_COMPILE__)
  multiply_tiles<kTile>();
#endif
}

}  // namespace fp8mm::hip::xdl

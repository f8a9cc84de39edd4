// The Repack pass. A block moves square tiles. Each thread reads runs of 16 bytes in the direction in which
// the source is denser, and writes runs along rows. If those directions differ, the tile is transposed in
// shared memory on the way.

#include <cstdlib>

#include "backends/gpu/bytes.cuh"
#include "backends/gpu/passes/passes.hpp"
#include "vendor/cache.cuh"

namespace fp8mm::gpu {
namespace {

constexpr int kTile = packed_stride(1);
constexpr int kRunsAcross = kTile / kRunBytes;
constexpr int kRunsPerThread = 4;
constexpr int kThreads = kTile * kRunsAcross / kRunsPerThread;

using Runs = Run[kRunsPerThread];

// A thread has one run in each of four consecutive lines of a tile.
__device__ int run_in_line() { return threadIdx.x % kRunsAcross; }
__device__ int first_line() { return threadIdx.x / kRunsAcross * kRunsPerThread; }

// The thread's runs of the tile that starts at (row, col) of a matrix.
__device__ void load_tile(const Matrix& matrix, int64_t rows, int64_t cols, int64_t row, int64_t col,
                          Runs& runs) {
  row += first_line(), col += run_in_line() * kRunBytes;
  const uint8_t* first = element<uint8_t>(matrix, row, col);
  const bool is_whole = row + kRunsPerThread <= rows && col + kRunBytes <= cols && matrix.col_stride == 1 &&
                        (reinterpret_cast<uintptr_t>(first) | matrix.row_stride) % kRunBytes == 0;
  if (is_whole) {
#pragma unroll
    for (int i = 0; i < kRunsPerThread; ++i) {
      const uint4 words = load_once(reinterpret_cast<const uint4*>(first + i * matrix.row_stride));
      runs[i] = {words.x, words.y, words.z, words.w};
    }
  } else {
#pragma unroll
    for (int i = 0; i < kRunsPerThread; ++i) runs[i] = load_run(matrix, rows, cols, row + i, col);
  }
}

// The whole block transposes its tile. Each thread first transposes squares of four bytes by four.
__device__ void transpose(Runs& runs) {
  // Run r of line i is kept at r ^ (i / 16), so that neither writing nor reading meets a bank conflict.
  __shared__ Run lines[kTile][kRunsAcross];
  const int across = run_in_line(), word = first_line() / 4;
#pragma unroll
  for (int i = 0; i < kRunBytes; ++i) {
    const uint32_t interleave = i & 2 ? 0x7362 : 0x5140;
    const uint32_t low = __byte_perm(runs[0].words[i / 4], runs[1].words[i / 4], interleave);
    const uint32_t high = __byte_perm(runs[2].words[i / 4], runs[3].words[i / 4], interleave);
    lines[across * kRunBytes + i][(word / Run::kWords) ^ across].words[word % Run::kWords] =
        __byte_perm(low, high, i & 1 ? 0x7632 : 0x5410);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kRunsPerThread; ++i)
    runs[i] = lines[first_line() + i][across ^ (first_line() / kRunBytes)];
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads) repack_tiles(const Repack job) {
  const bool turn = job.rows > 1 && job.source.col_stride != 1 &&
                    llabs(job.source.row_stride) < llabs(job.source.col_stride);
  // Tiles are taken in the order in which the source lies.
  const Matrix sources = turn ? flipped(job.source) : job.source;
  const int64_t lines = turn ? job.cols : job.rows, length = turn ? job.rows : job.cols;
  const int64_t tiles_down = divide_up(lines, kTile), tiles_across = divide_up(length, kTile);
  const int64_t stride = packed_stride(job.cols);
  let_next_kernel_start();

  for (int64_t tile = blockIdx.x; tile < job.batch * tiles_down * tiles_across; tile += gridDim.x) {
    const int64_t band = tile / tiles_across, matrix = band / tiles_down;
    const int64_t line = band % tiles_down * kTile, place = tile % tiles_across * kTile;
    const Matrix source = matrix_at(sources, matrix);
    if (threadIdx.x < kTile && line + threadIdx.x < lines)
      prefetch(element<uint8_t>(source, line + threadIdx.x, place));
    wait_for_previous_kernel();
    Runs runs;
    load_tile(source, lines, length, line, place, runs);
    if (turn) transpose(runs);
    const int64_t row = (turn ? place : line) + first_line();
    uint8_t* target =
        static_cast<uint8_t*>(job.target.data) + (matrix * job.rows + row) * stride + (turn ? line : place);
#pragma unroll
    for (int i = 0; i < kRunsPerThread; ++i) {
      if (row + i < job.rows) reinterpret_cast<Run*>(target + i * stride)[run_in_line()] = runs[i];
    }
  }
}

}  // namespace

Status enqueue(const Repack& job, const Device& device, void* stream) {
  const unsigned blocks =
      grid_size(job.batch * divide_up(job.rows, kTile) * divide_up(job.cols, kTile), job.max_sms);
  return launch({as_function(repack_tiles), blocks, kThreads}, &job, device, stream);
}

Status load_repack() { return load(as_function(repack_tiles)); }

}  // namespace fp8mm::gpu

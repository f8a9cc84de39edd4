// The Repack pass. A block moves square tiles. Each thread reads runs of 16 bytes in the direction in which
// the source is denser, and writes runs along rows. If those directions differ, the tile is transposed in
// shared memory on the way.

#include <cstdlib>

#include "backends/gpu/bytes.cuh"
#include "backends/gpu/passes/passes.hpp"

namespace fp8mm::gpu {
namespace {

constexpr int kTile = packed_stride(1);
constexpr int kRunsAcross = kTile / kRunBytes;
constexpr int kRunsPerThread = 4;
constexpr int kThreads = kTile * kRunsAcross / kRunsPerThread;

__global__ void __launch_bounds__(kThreads) repack_tiles(const Repack job) {
  // Run r of row i is kept at r ^ (i / 16), so that neither writing nor reading meets a bank conflict.
  __shared__ Run turned[kTile][kRunsAcross];
  const int across = threadIdx.x % kRunsAcross, quad = threadIdx.x / kRunsAcross;
  const int64_t stride = packed_stride(job.cols), tiles_across = stride / kTile;
  const bool turn = job.rows > 1 && job.source.col_stride != 1 &&
                    llabs(job.source.row_stride) < llabs(job.source.col_stride);
  const int64_t tiles_down = divide_up(job.rows, kTile);
  let_next_kernel_start();
  wait_for_previous_kernel();

  for (int64_t tile = blockIdx.x; tile < job.batch * tiles_down * tiles_across; tile += gridDim.x) {
    const int64_t row_tile = tile / tiles_across, matrix = row_tile / tiles_down;
    const int64_t first_row = row_tile % tiles_down * kTile, first_col = tile % tiles_across * kTile;
    const Matrix source = matrix_at(job.source, matrix);
    const Matrix transpose{source.data, source.type, source.col_stride, source.row_stride};
    uint8_t* target = static_cast<uint8_t*>(job.target.data) + matrix * job.rows * stride;
    Run runs[kRunsPerThread];
#pragma unroll
    for (int i = 0; i < kRunsPerThread; ++i) {
      const int line = quad * kRunsPerThread + i, offset = across * kRunBytes;
      runs[i] = turn ? load_run(transpose, job.cols, job.rows, first_col + line, first_row + offset)
                     : load_run(source, job.rows, job.cols, first_row + line, first_col + offset);
    }
    if (turn) {
#pragma unroll
      for (int i = 0; i < kRunBytes; ++i) {
        turned[across * kRunBytes + i][(quad / Run::kWords) ^ across].words[quad % Run::kWords] =
            runs[0][i] | runs[1][i] << 8 | runs[2][i] << 16 | uint32_t{runs[3][i]} << 24;
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kRunsPerThread; ++i) {
        const int line = quad * kRunsPerThread + i;
        runs[i] = turned[line][across ^ (line / kRunBytes)];
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kRunsPerThread; ++i) {
      const int64_t row = first_row + quad * kRunsPerThread + i;
      if (row < job.rows) reinterpret_cast<Run*>(target + row * stride + first_col)[across] = runs[i];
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

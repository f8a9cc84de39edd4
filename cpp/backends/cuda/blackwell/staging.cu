// The first blocks each take one step of one tile of a. In the remaining blocks, each thread writes a word of
// b's scales.
#include "backends/cuda/blackwell/staging.hpp"

#include "backends/gpu/bytes.cuh"
#include "backends/gpu/warp.cuh"

namespace fp8mm::cuda::blackwell {
namespace {

constexpr int kThreads = 256;
static_assert(kThreads >= kScaledSide);

// The scales of one row in one step. Those outside the operand are 1, as a NaN would spoil its zeros.
__device__ uint32_t scale_word(const Staged& job, Scale scale, int matrix, bool exists, uint32_t row,
                               uint32_t step) {
  scale.values = matrix_at(scale.values, matrix);
  const auto bits_at = [&](uint32_t col) {
    return to_bits(exists && col < job.gemm.k ? load_scale(scale, row, col) : 1.0f);
  };
  if (job.tile.scaling == Scaling::kBlocks) return bits_at(step * kScaledSide);
  // The exponent of a power of two is its e8m0 code.
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < kScaledSide / kMxCols; ++i)
    word |= bits_at(step * kScaledSide + i * kMxCols) >> kFloatMantissaBits << 8 * i;
  return word;
}

__device__ void stage_a(const Staged& job, uint32_t tile, uint32_t step) {
  const Gemm& gemm = job.gemm;
  const int height = job.tile.m;
  const TileRows rows = find_tile_rows(Thread(), gemm, tile, height);
  const int count = rows.past_groups || rows.empty() ? 0 : min(rows.end - rows.first, int64_t{height});
  if (job.a_scale_words && threadIdx.x < kScaledSide) {
    const bool mx = job.tile.scaling == Scaling::kMx;
    const int row = mx ? mx_row_of_word(threadIdx.x) : threadIdx.x;
    const int64_t place = mx ? tile * job.steps + step : step * job.row_tiles + tile;
    job.a_scales[place * kScaledSide + threadIdx.x] =
        scale_word(job, gemm.a_scale, rows.a_matrix, row < count,
                   row < count ? a_row_of(gemm, rows.first + row) : 0, step);
  }
  if (!is_routed(gemm)) return;
  if (step == 0 && threadIdx.x == 0) job.routes[tile] = rows;
  // The tile's other rows keep what the scratch held, and their sums are dropped.
  constexpr int kAcross = kScaledSide / kRunBytes;
  const int64_t col = step * kScaledSide + threadIdx.x % kAcross * kRunBytes;
  const Matrix a = matrix_at(gemm.a, rows.a_matrix);
#pragma unroll 1
  for (int row = threadIdx.x / kAcross; row < count && col < gemm.k; row += kThreads / kAcross) {
    *reinterpret_cast<Run*>(element<uint8_t>(job.a, int64_t{tile} * height + row, col)) =
        load_run(a, INT64_MAX, gemm.k, a_row_of(gemm, rows.first + row), col);
  }
}

__device__ void stage_b(const Staged& job, uint32_t word) {
  const bool mx = job.tile.scaling == Scaling::kMx;
  const uint32_t steps = job.steps, tiles = job.col_tiles, place = mx ? word / kScaledSide : word;
  const uint32_t step = mx ? place % steps : place / tiles % steps;
  const uint32_t tile = mx ? place / steps % tiles : place % tiles;
  const uint32_t row = tile * kScaledSide + (mx ? mx_row_of_word(word % kScaledSide) : 0);
  job.b_scales[word] =
      scale_word(job, job.gemm.b_scale, place / (steps * tiles), row < job.gemm.n, row, step);
}

__global__ void __launch_bounds__(kThreads) stage_operands(const __grid_constant__ Staged job) {
  const uint32_t steps = job.steps, a_blocks = job.row_tiles * steps;
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (blockIdx.x < a_blocks) return stage_a(job, blockIdx.x / steps, blockIdx.x % steps);
  const uint32_t word = (blockIdx.x - a_blocks) * kThreads + threadIdx.x;
  if (word < job.b_scale_words) stage_b(job, word);
}

}  // namespace

Staged::Staged(const Gemm& problem, const Tile& own_tile)
    : gemm(problem),
      tile(own_tile),
      row_tiles(count_row_tiles(gemm, tile.m)),
      col_tiles(divide_up(gemm.n, tile.n)),
      steps(divide_up(gemm.k, kScaledSide)),
      rows(gemm.m),
      a(gemm.a) {
  const auto take = [&]<class T>(T*& array, int64_t count) {
    array = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(gemm.scratch) + scratch_bytes);
    scratch_bytes += round_up(count * sizeof(T), kScratchAlignment);
  };
  if (is_routed(gemm)) {
    uint8_t* codes;
    rows = row_tiles * tile.m;
    take(routes, row_tiles);
    take(codes, rows * steps * kScaledSide);
    a = {codes, gemm.a.type, steps * kScaledSide, 1};
  }
  if (tile.scaling != Scaling::kRows) {
    a_scale_words = row_tiles * steps * kScaledSide;
    b_scale_words = gemm.batch * col_tiles * steps * (tile.scaling == Scaling::kMx ? kScaledSide : 1);
    take(a_scales, a_scale_words);
    take(b_scales, b_scale_words);
  }
}

Status stage(const Staged& staged, const Device& device, void* stream) {
  const dim3 grid(staged.row_tiles * staged.steps + divide_up(staged.b_scale_words, kThreads));
  return launch({as_function(stage_operands), grid, kThreads}, &staged, device, stream);
}

Status load_staging() { return load(as_function(stage_operands)); }

}  // namespace fp8mm::cuda::blackwell

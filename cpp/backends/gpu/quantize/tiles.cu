// Quantising for training, where a matrix is needed both as it is and transposed. A block takes a tile of 128
// by 128, and each of its threads holds a patch of 8 by 8 in registers. A patch's rows are packets of one
// output and its columns are packets of the other, so nothing but maxima and scales goes through shared
// memory. Scales of 1x128 or 128x128 lie within a tile, so x is read once. Row scales span tiles, so
// tile_scales.cuh finds them first.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/quantize/block_scale.cuh"
#include "backends/gpu/quantize/quantize.hpp"
#include "backends/gpu/quantize/tile_codes.cuh"
#include "backends/gpu/quantize/tile_scales.cuh"

namespace fp8mm::gpu {
namespace {

using namespace tiled;

// Neighbouring lanes hold 4 by 8 patches, so that both outputs are stored in whole sectors.
constexpr int kLanesAcross = 8, kLanesDown = 4;

struct Tiles {
  Quantize job;
  Output outputs[2];
  uint32_t down, across;  // The number of tiles each way.
  bool is_square;         // Whether a scale covers a whole tile.
  bool has_scales;        // Whether the scales span tiles, and so are there already.
};

// Finds the largest magnitude of each row and each column, and returns the largest of all.
__device__ uint32_t measure(const Patch& patch, uint32_t (&rows)[kPacket], uint32_t (&cols)[kPacket]) {
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kPacket; ++i) rows[i] = cols[i] = 0;
#pragma unroll
  for (int r = 0; r < kPacket; ++r) {
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      rows[r] = larger_magnitude(rows[r], patch[r].at[i]);
      cols[i] = larger_magnitude(cols[i], patch[r].at[i]);
    }
    largest = max(largest, rows[r]);
  }
  return largest;
}

// Raises the tile's maxima to those of a patch's finite values. It reads the patch again, as a rolled loop
// can't index registers.
__device__ void measure_slowly(const Quantize& job, uint32_t* rows, uint32_t* cols, uint32_t top,
                               uint32_t left) {
#pragma unroll 1
  for (int index = 0; index < kPacket * kPacket; ++index) {
    const int r = index / kPacket, i = index % kPacket;
    const uint32_t magnitude = to_bits(read_element(job, top + r, left + i)) & kMagnitudeMask;
    if (magnitude < kFloatInfinity) atomicMax(rows + r, magnitude), atomicMax(cols + i, magnitude);
  }
}

// Raises `shared` to the maxima of `Lanes` lanes that lie `Step` apart. In each round, a lane hands one half
// of its entries to a partner and takes over the partner's other half.
template <int Step, int Lanes, int Count>
__device__ void raise_maxima(uint32_t* shared, const uint32_t (&own)[Count]) {
  if constexpr (Lanes == 1) {
#pragma unroll
    for (int i = 0; i < Count; ++i) atomicMax(shared + i, own[i]);
  } else {
    constexpr int kHalf = Count / 2;
    const bool is_upper = threadIdx.x & Step;
    uint32_t kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const uint32_t lower = own[i], upper = own[kHalf + i];
      kept[i] = max(is_upper ? upper : lower, shuffle_xor(is_upper ? lower : upper, Step));
    }
    raise_maxima<2 * Step, Lanes / 2>(shared + (is_upper ? kHalf : 0), kept);
  }
}

// Where the scale of one row of an output lies, for the tile at `col`. It is null if there is no such row.
__device__ float* scale_of(const Tiles& tiles, const Output& output, int64_t row, int64_t col) {
  if (!output.codes.type || row >= output.rows) return nullptr;
  return element<float>(output.scales, tiles.is_square ? row / kTile : row,
                        tiles.has_scales ? 0 : col / kTile);
}

// Shares a scale with the block, and sets `has_extremes` if it has no reciprocal.
__device__ void share_scale(const Quantize& job, float scale, Divisor* divisors, uint32_t& has_extremes) {
  const bool is_tame = Encoder(job, scale).is_quick(0);
  divisors[threadIdx.x] = {scale, is_tame ? 1.0f / scale : 0.0f};
  if (!is_tame) atomicMax(&has_extremes, 1u);
  __syncthreads();
}

// Whether the patch is zero wherever a scale has no reciprocal, as it is in rows of padding.
__device__ bool has_only_zeros_to_divide(const Patch& patch, const Divisor* of_rows, const Divisor* of_cols) {
  uint32_t rows[kPacket], cols[kPacket];
  measure(patch, rows, cols);
  bool result = true;
#pragma unroll
  for (int i = 0; i < kPacket; ++i)
    result &=
        (of_rows[i].reciprocal != 0.0f || rows[i] == 0) & (of_cols[i].reciprocal != 0.0f || cols[i] == 0);
  return result;
}

// Writes a patch with values that the hardware can't convert. It reads the patch again, as a rolled loop
// can't index registers.
__device__ void write_slowly(const Tiles& tiles, const Divisor* row_divisors, const Divisor* col_divisors,
                             uint32_t top, uint32_t left) {
  const Quantize& job = tiles.job;
#pragma unroll 1
  for (int index = 0; index < 2 * kPacket * kPacket; ++index) {
    const int side = index % 2, r = index / 2 / kPacket, i = index / 2 % kPacket;
    const Matrix& codes = tiles.outputs[side].codes;
    const uint32_t row = top + r, col = left + i;
    if (!codes.type || row >= job.rows || col >= job.cols) continue;
    *element<uint8_t>(codes, side ? col : row, side ? row : col) = quantize_value(
        read_element(job, row, col), (side ? col_divisors[i] : row_divisors[r]).scale, format_of(codes.type));
  }
}

template <class T, Source Kind>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    quantize_tile(const __grid_constant__ Tiles tiles) {
  // These hold the tile's rows, and then its columns. Thread i settles the scale of entry i.
  __shared__ uint32_t amax[kThreads];
  __shared__ Divisor divisors[kThreads];
  __shared__ uint32_t has_extremes;
  const Quantize& job = tiles.job;
  const uint32_t team = threadIdx.x / (kLanesAcross * kLanesDown), tile = row_of_block();
  // The gradients of the gates and of their ups come from the same memory, so their tiles take turns.
  const uint32_t place = tile % tiles.across, top = tile / tiles.across * kTile;
  const uint32_t left =
      (Kind == Source::kGradient ? place / 2 + place % 2 * ((tiles.across + 1) / 2) : place) * kTile;
  if (top >= job.rows) return;
  const uint32_t row = (team / 2 * kLanesDown + threadIdx.x / kLanesAcross % kLanesDown) * kPacket;
  const uint32_t col = (team % 2 * kLanesAcross + threadIdx.x % kLanesAcross) * kPacket;
  const bool is_column = threadIdx.x >= kTile;
  const uint32_t entry = (is_column ? left : top) + threadIdx.x % kTile;
  const auto own_scale = [&, along = is_column ? top : left] {
    return scale_of(tiles, tiles.outputs[is_column], entry, along);
  };
  amax[threadIdx.x] = 0;
  if (threadIdx.x == 0) has_extremes = false;
  __syncthreads();
  let_next_kernel_start();
  wait_for_previous_kernel();

  const float known = tiles.has_scales && own_scale() ? *own_scale() : 1.0f;
  if constexpr (Kind == Source::kSwiglu || Kind == Source::kGradient) prefetch_tile<T, Kind>(job, top, left);
  Patch patch = {};
  read_patch<T, Kind>(job, top + row, left + col, patch);
  uint32_t largest = 0;
  if (tiles.has_scales) {
#pragma unroll
    for (const Packet& packet : patch) {
      uint32_t own = 0;
#pragma unroll
      for (const float value : packet.at) own = larger_magnitude(own, value);
      largest = max(largest, own);
    }
    share_scale(job, known, divisors, has_extremes);
  } else {
    uint32_t rows[kPacket], cols[kPacket];
    largest = measure(patch, rows, cols);
    if (largest >= kFloatInfinity) {
#pragma unroll
      for (int i = 0; i < kPacket; ++i) rows[i] = cols[i] = 0;
      measure_slowly(job, amax + row, amax + kTile + col, top + row, left + col);
    }
    raise_maxima<1, kLanesAcross>(amax + row, rows);
    raise_maxima<kLanesAcross, kLanesDown>(amax + kTile + col, cols);
    __syncthreads();
    const float found = find_scale(job, tiles.is_square ? block_max(amax[threadIdx.x]) : amax[threadIdx.x]);
    float* scale = own_scale();
    if (scale && (!tiles.is_square || entry % kTile == 0)) *scale = found;
    share_scale(job, scale ? found : 1.0f, divisors, has_extremes);
  }

  const Divisor *row_divisors = divisors + row, *col_divisors = divisors + kTile + col;
  if (job.q.type != kConvertedE4m3 || !Encoder(job, 1.0f).is_quick(largest) ||
      (has_extremes && !has_only_zeros_to_divide(patch, row_divisors, col_divisors)))
    return write_slowly(tiles, row_divisors, col_divisors, top + row, left + col);
  write_patch<Kind, false>(tiles.outputs[0], patch, row_divisors, top + row, left + col);
  write_patch<Kind, true>(tiles.outputs[1], patch, col_divisors, left + col, top + row);
}

// The kernel that finds row scales, and the one that quantises.
template <class T, Source Kind>
std::array<const void*, 2> kernels_for() {
  return {as_function(find_row_scales<T, Kind>), as_function(quantize_tile<T, Kind>)};
}

std::array<const void*, 2> tile_kernels(fp8mm_type type, Source source) {
  if (source == Source::kSwiglu) return kernels_for<BFloat16, Source::kSwiglu>();
  if (source == Source::kGradient) return kernels_for<BFloat16, Source::kGradient>();
  if (source == Source::kAny) return kernels_for<float, Source::kAny>();
  return with_float_type(type, []<class T>(T) { return kernels_for<T, Source::kPlain>(); });
}

Source source_of(const Quantize& job) {
  const Matrix& gradient = job.gradient;
  if (job.cols % (gradient.type ? 2 * kPacket : kPacket) || !has_aligned_rows(job.x)) return Source::kAny;
  if (!job.activation) return Source::kPlain;
  // Models train in bfloat16, and kernels for the other types would double the size of this file's code.
  if (job.x.type != FP8MM_BFLOAT16) return Source::kAny;
  if (!gradient.type) return Source::kSwiglu;
  return gradient.type == FP8MM_BFLOAT16 && has_aligned_rows(gradient) ? Source::kGradient : Source::kAny;
}

Output output_of(const Matrix& codes, const Scale& scale, int64_t rows, int64_t cols) {
  return {codes, scale.values, rows, cols, has_aligned_rows(codes, kPacket)};
}

Tiles plan(const Quantize& job) {
  const Output first = output_of(job.q, job.scale, job.rows, job.cols);
  Tiles tiles{};
  tiles.job = job, tiles.is_square = job.scale.block_rows != 1;
  tiles.has_scales = (job.scale.by_row() && job.cols > kTile) ||
                     (job.transposed.type && job.transposed_scale.by_row() && job.rows > kTile);
  tiles.outputs[0] = first;
  tiles.outputs[1] = output_of(job.transposed, job.transposed_scale, job.cols, job.rows);
  if (!job.transposed.type && job.x.col_stride != 1) {
    // The only output of a column-major x is the second output of its transpose.
    tiles.job.rows = job.cols, tiles.job.cols = job.rows, tiles.job.x = flipped(job.x);
    tiles.outputs[0] = {}, tiles.outputs[1] = first;
  }
  tiles.down = divide_up(tiles.job.rows, kTile), tiles.across = divide_up(tiles.job.cols, kTile);
  return tiles;
}

}  // namespace

bool suits_tiles(const Quantize& job, const Device& device) {
  if (job.transposed.type) {
    // The row quantisers are faster than reading an element at a time.
    return job.activation || !job.scale.by_row() || !job.transposed_scale.by_row() ||
           source_of(job) == Source::kPlain;
  }
  if (job.fixed_scale || job.activation || job.norm.present || job.row_map.sources.type ||
      job.row_map.counts.type || (job.q.type != FP8MM_E4M3 && job.q.type != FP8MM_E4M3FNUZ) ||
      job.rows == 0 || job.cols == 0)
    return false;
  const bool has_its_rows =
      job.scale.block_rows == kTile || (job.scale.block_rows == 1 && job.x.col_stride != 1);
  const bool is_long = job.x.col_stride != 1 && job.scale.by_row() && !holds_its_strips(job, device);
  return ((has_its_rows && job.scale.block_cols == kTile) || is_long) &&
         source_of(plan(job).job) == Source::kPlain;
}

Status quantize_tiles(const Quantize& job, const Device& device, void* stream) {
  const Tiles tiles = plan(job);
  const Source source = source_of(tiles.job);
  const auto [find, quantize] = tile_kernels(job.x.type, source);
  if (tiles.has_scales) {
    const int64_t width = source == Source::kGradient ? job.cols / 2 : tiles.job.cols;
    const RowScales scales{tiles.job, tiles.outputs[0].scales, tiles.outputs[1].scales, tiles.down,
                           static_cast<uint32_t>(divide_up(width, kWarpCols))};
    const dim3 grid(divide_up(std::max(job.rows, job.cols), kThreads));
    Status status = launch({as_function(reset_scales), grid, kThreads}, &scales, device, stream);
    if (status.ok())
      status =
          launch(over_rows(find, int64_t{scales.down} * scales.across, kThreads), &scales, device, stream);
    if (!status.ok()) return status;
  }
  return launch(over_rows(quantize, int64_t{tiles.down} * tiles.across, kThreads), &tiles, device, stream);
}

Status load_tile_quantizers() {
  Status status = load(as_function(reset_scales));
  for (const Source source : {Source::kPlain, Source::kSwiglu, Source::kGradient, Source::kAny}) {
    if (status.ok())
      status = load_for_float_types([&](fp8mm_type type) { return tile_kernels(type, source); });
  }
  return status;
}

}  // namespace fp8mm::gpu

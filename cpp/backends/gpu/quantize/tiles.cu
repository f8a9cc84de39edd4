// Quantising for training, where a matrix is needed both as it is and transposed. A block takes a tile of 128
// by 128, and each of its threads holds a patch of 8 by 8 in registers. A patch's rows are packets of one
// output and its columns are packets of the other, so nothing but maxima and scales goes through shared
// memory. Scales of 1x128 or 128x128 lie within a tile, so x is read once. Row scales span tiles, so a first
// launch only measures.
#include "backends/gpu/grid.cuh"
#include "backends/gpu/input_kinds.cuh"
#include "backends/gpu/quantize/block_scale.cuh"
#include "backends/gpu/quantize/quantize.hpp"

namespace fp8mm::gpu {
namespace {

constexpr int kTile = kTrainingBlock, kThreads = 2 * kTile;
// Neighbouring lanes hold 4 by 8 patches, so that both outputs are stored in whole sectors.
constexpr int kLanesAcross = 8, kLanesDown = 4;
// Ampere converts to FP8 in software, whose code is too long to unroll, and needs more registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
constexpr int kEncodedAtOnce = 1, kResidentBlocks = 1;
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 890
constexpr int kEncodedAtOnce = kPacket, kResidentBlocks = 1;  // On Ada, two blocks would spill.
#else
[[maybe_unused]] constexpr int kEncodedAtOnce = kPacket, kResidentBlocks = 2;
#endif

// How y comes from x. kAny decides that at run time, and reads any layout, an element at a time.
enum class Source { kPlain, kSwiglu, kGradient, kAny };

// The rows of the first output are those of y, and the rows of the second are its columns.
struct Output {
  Matrix codes, scales;  // Absent if this output isn't wanted.
  int64_t rows, cols;
  bool is_aligned;   // Whether the packets of codes are aligned.
  bool spans_tiles;  // Whether a scale covers more than one tile.
};

struct Tiles {
  Quantize job;
  Output outputs[2];
  bool is_square;      // Whether a scale covers a whole tile.
  bool only_measures;  // The launch only raises the scales that span tiles.
};

using Patch = Packet[kPacket];

__device__ float read_element(const Quantize& job, int64_t row, int64_t col) {
  if (row >= job.rows || col >= job.cols) return 0.0f;
  if (!job.activation) return load_float(job.x, row, col);
  const int64_t half = job.gradient.type ? job.cols / 2 : job.cols, at = col < half ? col : col - half;
  const float gate = load_float(job.x, row, at), up = load_float(job.x, row, half + at);
  if (!job.gradient.type) return activate<QuantizingMath>(FP8MM_SWIGLU, gate, up);
  return swiglu_gradient<FastMath>(gate, up, load_float(job.gradient, row, at), col >= half);
}

// What lies outside y is zero.
template <class T, Source Kind>
__device__ void read_patch(const Quantize& job, int64_t row, int64_t col, Patch& patch) {
  if constexpr (Kind == Source::kAny) {
#pragma unroll 1
    for (int r = 0; r < kPacket; ++r) {
      Packet packet = {};
#pragma unroll 1
      for (int i = 0; i < kPacket; ++i) packet.shift_in(read_element(job, row + r, col + i));
#pragma unroll
      for (int next = 1; next < kPacket; ++next) patch[next - 1] = patch[next];
      patch[kPacket - 1] = packet;
    }
  } else {
    // The rows whose loads are in flight together. An activation leaves registers for only half of them.
    constexpr int kRows = Kind == Source::kPlain ? kPacket : kPacket / 2;
    const int64_t half = Kind == Source::kGradient ? job.cols / 2 : job.cols;
    const bool of_ups = Kind == Source::kGradient && col >= half;
    const int64_t at = of_ups ? col - half : col;
#pragma unroll
    for (int first = 0; first < kPacket; first += kRows) {
      RawPacket<T> xs[kRows], ups[kRows] = {}, gradients[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int64_t source = row + first + r;
        const bool inside = source < job.rows && col < job.cols;
        xs[r] = RawPacket<T>::template load<true>(job.x, source, at, inside);
        if (Kind != Source::kPlain)
          ups[r] = RawPacket<T>::template load<true>(job.x, source, half + at, inside && !of_ups);
        if (Kind == Source::kGradient)
          gradients[r] = RawPacket<T>::template load<true>(job.gradient, source, at, inside);
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
#pragma unroll
        for (int i = 0; i < kPacket; ++i) {
          float value = unpack<T>(xs[r].words, i);
          const float up = unpack<T>(ups[r].words, i), gradient = unpack<T>(gradients[r].words, i);
          if (Kind == Source::kSwiglu) value = activate<QuantizingMath>(FP8MM_SWIGLU, value, up);
          if (Kind == Source::kGradient) value = swiglu_gradient<FastMath>(value, up, gradient, of_ups);
          patch[first + r].at[i] = value;
        }
      }
    }
  }
}

// Finds the largest magnitude of each row and each column, and returns the largest of all.
__device__ uint32_t measure(const Patch& patch, uint32_t (&rows)[kPacket], uint32_t (&cols)[kPacket]) {
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kPacket; ++i) rows[i] = cols[i] = 0;
#pragma unroll
  for (int r = 0; r < kPacket; ++r) {
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      const uint32_t magnitude = to_bits(patch[r].at[i]) & kMagnitudeMask;
      rows[r] = max(rows[r], magnitude), cols[i] = max(cols[i], magnitude);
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

// Raises `shared` to the maxima of `Lanes` lanes that lie `Step` apart.
template <int Step, int Lanes>
__device__ void raise_maxima(uint32_t* shared, const uint32_t (&own)[kPacket]) {
#pragma unroll
  for (int i = 0; i < kPacket; ++i) {
    uint32_t most = own[i];
#pragma unroll
    for (int distance = Step; distance < Step * Lanes; distance *= 2)
      most = max(most, shuffle_xor(most, distance));
    if (threadIdx.x / Step % Lanes == 0) atomicMax(shared + i, most);
  }
}

// Settles the scale of one row of an output in one tile, and returns what to divide its elements by.
__device__ float settle_scale(const Tiles& tiles, const Output& output, int64_t row, int64_t col,
                              uint32_t amax) {
  if (!output.codes.type || row >= output.rows) return 1.0f;
  float* stored = element<float>(output.scales, tiles.is_square ? row / kTile : row,
                                 output.spans_tiles ? 0 : col / kTile);
  float scale = find_scale(tiles.job, amax);
  if (tiles.only_measures) {
    // Positive floats order like their bits, so the atomic is an integer one, and exact.
    if (output.spans_tiles) atomicMax(reinterpret_cast<uint32_t*>(stored), to_bits(scale));
  } else if (output.spans_tiles) {
    scale = *stored;
  } else if (!tiles.is_square || row % kTile == 0) {
    *stored = scale;
  }
  return divisor_for(amax, scale);
}

// Returns the patch's first row or column, and moves it to the end. A rolled loop can't index registers.
template <bool Columns>
__device__ Packet rotate(Patch& patch) {
  Packet first = patch[0];
#pragma unroll
  for (int r = 0; r < kPacket; ++r) {
    if constexpr (Columns) {
      patch[r].shift_in(first.at[r] = patch[r].at[0]);
    } else {
      patch[r] = r + 1 < kPacket ? patch[(r + 1) % kPacket] : first;
    }
  }
  return first;
}

// Writes the patch's rows or its columns, and leaves it as it was. `row` and `col` are its place in that
// output.
template <bool Columns>
__device__ void write_patch(const Quantize& job, const Output& output, Patch& patch, const float* divisors,
                            uint32_t row, uint32_t col) {
  if (!output.codes.type || col >= output.cols) return;
  uint64_t codes[kPacket] = {};
#pragma unroll kEncodedAtOnce
  for (int r = 0; r < kPacket; ++r) {
#pragma unroll
    for (int i = 1; i < kPacket; ++i) codes[i - 1] = codes[i];
    codes[kPacket - 1] = Encoder(job, divisors[r]).encode_quickly(rotate<Columns>(patch));
  }
  if (output.is_aligned && row + kPacket <= output.rows && col + kPacket <= output.cols) {
#pragma unroll
    for (int r = 0; r < kPacket; ++r) store_codes<true>(output.codes, codes[r], row + r, col, kPacket);
    return;
  }
#pragma unroll 1
  for (int r = 0; r < kPacket && row + r < output.rows; ++r) {
    store_codes<false>(output.codes, codes[0], row + r, col, output.cols - col);
#pragma unroll
    for (int i = 1; i < kPacket; ++i) codes[i - 1] = codes[i];
  }
}

// Writes a patch with values that the hardware can't convert. It reads the patch again, as a rolled loop
// can't index registers.
__device__ void write_slowly(const Tiles& tiles, const float* row_divisors, const float* col_divisors,
                             uint32_t top, uint32_t left) {
  const Quantize& job = tiles.job;
#pragma unroll 1
  for (int index = 0; index < 2 * kPacket * kPacket; ++index) {
    const int side = index % 2, r = index / 2 / kPacket, i = index / 2 % kPacket;
    const Matrix& codes = tiles.outputs[side].codes;
    const uint32_t row = top + r, col = left + i;
    if (!codes.type || row >= job.rows || col >= job.cols) continue;
    *element<uint8_t>(codes, side ? col : row, side ? row : col) = quantize_value(
        read_element(job, row, col), side ? col_divisors[i] : row_divisors[r], format_of(codes.type));
  }
}

template <class T, Source Kind>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    quantize_tile(const __grid_constant__ Tiles tiles) {
  // These hold the tile's rows, and then its columns. Thread i settles the scale of entry i.
  __shared__ uint32_t amax[kThreads];
  __shared__ float divisors[kThreads];
  const Quantize& job = tiles.job;
  const uint32_t across = divide_up(job.cols, kTile), team = threadIdx.x / (kLanesAcross * kLanesDown);
  const uint32_t tile = row_of_block(), top = tile / across * kTile, left = tile % across * kTile;
  if (top >= job.rows) return;
  const uint32_t row = (team / 2 * kLanesDown + threadIdx.x / kLanesAcross % kLanesDown) * kPacket;
  const uint32_t col = (team % 2 * kLanesAcross + threadIdx.x % kLanesAcross) * kPacket;
  amax[threadIdx.x] = 0;
  __syncthreads();
  let_next_kernel_start();
  wait_for_previous_kernel();

  Patch patch = {};
  read_patch<T, Kind>(job, top + row, left + col, patch);
  uint32_t rows[kPacket], cols[kPacket];
  const uint32_t largest = measure(patch, rows, cols);
  if (largest >= kFloatInfinity) {
#pragma unroll
    for (int i = 0; i < kPacket; ++i) rows[i] = cols[i] = 0;
    measure_slowly(job, amax + row, amax + kTile + col, top + row, left + col);
  }
  raise_maxima<1, kLanesAcross>(amax + row, rows);
  raise_maxima<kLanesAcross, kLanesDown>(amax + kTile + col, cols);
  __syncthreads();

  const bool is_column = threadIdx.x >= kTile;
  const uint32_t most = tiles.is_square ? block_max(amax[threadIdx.x]) : amax[threadIdx.x];
  divisors[threadIdx.x] =
      settle_scale(tiles, tiles.outputs[is_column], (is_column ? left : top) + threadIdx.x % kTile,
                   is_column ? top : left, most);
  if (tiles.only_measures) return;
  __syncthreads();

  const float *row_divisors = divisors + row, *col_divisors = divisors + kTile + col;
  bool quick = job.q.type == kConvertedE4m3;
#pragma unroll
  for (int i = 0; i < kPacket; ++i)
    quick &=
        Encoder(job, row_divisors[i]).is_quick(largest) && Encoder(job, col_divisors[i]).is_quick(largest);
  if (!quick) return write_slowly(tiles, row_divisors, col_divisors, top + row, left + col);
  write_patch<false>(job, tiles.outputs[0], patch, row_divisors, top + row, left + col);
  write_patch<true>(job, tiles.outputs[1], patch, col_divisors, left + col, top + row);
}

__global__ void reset_scales(const __grid_constant__ Tiles tiles) {
  wait_for_previous_kernel();
  const Output& output = tiles.outputs[blockIdx.y];
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (output.spans_tiles && row < output.rows) *element<float>(output.scales, row, 0) = 0.0f;
}

// Indexed by Source.
std::array<const void*, 4> tile_quantizers(fp8mm_type type) {
  return {with_float_type(type, []<class T>(T) { return as_function(quantize_tile<T, Source::kPlain>); }),
          as_function(quantize_tile<BFloat16, Source::kSwiglu>),
          as_function(quantize_tile<BFloat16, Source::kGradient>),
          as_function(quantize_tile<float, Source::kAny>)};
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
  return {codes,
          scale.values,
          rows,
          cols,
          has_aligned_rows(codes, kPacket),
          codes.type && scale.by_row() && cols > kTile};
}

Tiles plan(const Quantize& job) {
  const Output first = output_of(job.q, job.scale, job.rows, job.cols);
  Tiles tiles{job,
              {first, output_of(job.transposed, job.transposed_scale, job.cols, job.rows)},
              job.scale.block_rows != 1,
              false};
  if (!job.transposed.type && job.x.col_stride != 1) {
    // The only output of a column-major x is the second output of its transpose.
    tiles.job.rows = job.cols, tiles.job.cols = job.rows, tiles.job.x = flipped(job.x);
    tiles.outputs[0] = {}, tiles.outputs[1] = first;
  }
  return tiles;
}

}  // namespace

bool suits_tiles(const Quantize& job) {
  // Without an activation, two outputs with row scales go to the row quantisers, because they would take two
  // passes here as well.
  if (job.transposed.type) return job.activation || !job.scale.by_row() || !job.transposed_scale.by_row();
  if (job.fixed_scale || job.activation || job.norm.present || job.row_map.sources.type ||
      job.row_map.counts.type || (job.q.type != FP8MM_E4M3 && job.q.type != FP8MM_E4M3FNUZ) ||
      job.rows == 0 || job.scale.block_cols != kTile)
    return false;
  const bool has_its_rows =
      job.scale.block_rows == kTile || (job.scale.block_rows == 1 && job.x.col_stride != 1);
  return has_its_rows && source_of(plan(job).job) == Source::kPlain;
}

Status quantize_tiles(const Quantize& job, const Device& device, void* stream) {
  Tiles tiles = plan(job);
  const void* function = tile_quantizers(job.x.type)[static_cast<int>(source_of(tiles.job))];
  const int64_t count = divide_up(job.rows, kTile) * divide_up(job.cols, kTile);
  const Launch each_tile = over_rows(function, count, kThreads);
  if (tiles.outputs[0].spans_tiles || tiles.outputs[1].spans_tiles) {
    const dim3 grid(divide_up(std::max(job.rows, job.cols), kThreads), std::size(tiles.outputs));
    tiles.only_measures = true;
    Status status = launch({as_function(reset_scales), grid, kThreads}, &tiles, device, stream);
    if (status.ok()) status = launch(each_tile, &tiles, device, stream);
    if (!status.ok()) return status;
    tiles.only_measures = false;
  }
  return launch(each_tile, &tiles, device, stream);
}

Status load_tile_quantizers() {
  const Status status = load(as_function(reset_scales));
  return status.ok() ? load_for_float_types(tile_quantizers) : status;
}

}  // namespace fp8mm::gpu

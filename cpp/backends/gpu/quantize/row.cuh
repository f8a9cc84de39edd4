// Quantising one row with a scale of its own. A block, or a cluster of them, keeps the row in registers while
// it finds the norm and the largest magnitude, so x is read once. Two things are read again, from the cache:
// what doesn't fit, and what the hardware can't convert (the other vendor's formats, extreme values).
#pragma once

#include "backends/gpu/quantize/block_scale.cuh"
#include "vendor/cluster.cuh"

namespace fp8mm::gpu {

// The largest block for each kind of input. A norm's weights take registers, and so does a gate: at 72
// registers a thread, two blocks for gated rows of 14336 fit on a multiprocessor.
constexpr int most_threads(Input kind) {
  return kind == Input::kNormed ? kMaxNormThreads : kind == Input::kGated ? 896 : kMaxThreads;
}

// The packets that a thread of a kernel for wide rows keeps in its registers.
constexpr int most_held(Input kind, int bytes) { return kind == Input::kGated && bytes == 4 ? 2 : 4; }

// The maximum over a cluster. If that has more than one block, each thread must call wait_for_readers()
// before it ends.
template <class Cluster>
__device__ uint32_t cluster_max(uint32_t value) {
  __shared__ uint32_t of_block;
  value = block_max(value);
  if (Cluster::blocks() == 1) return value;
  if (threadIdx.x == 0) of_block = value;
  Cluster::sync();
  const unsigned rank = lane_index();
  value = warp_max(rank < Cluster::blocks() ? Cluster::read(&of_block, rank) : 0);
  Cluster::finish_reading();
  return value;
}

// A thread holds `Held` pieces. `row` says what a piece is:
//   kCols, end()                 its columns, and the column where the pieces end;
//   load(col)                    starts to read one;
//   digest(input, inverse_rms)   makes of that a Packet, or a class derived from it;
//   keep(piece, col)             writes what doesn't depend on the scale, perhaps twice;
//   store(codes, col)            writes its codes.
template <int Held, class Cluster = LoneBlock, class Row>
__device__ void quantize_row(const Quantize& job, const Row& row) {
  const uint32_t first = (Cluster::rank() * blockDim.x + threadIdx.x) * Row::kCols;
  const uint32_t step = Cluster::blocks() * blockDim.x * Row::kCols, end = row.end();
  decltype(row.load(0)) inputs[Held];
#pragma unroll
  for (int i = 0; i < Held; ++i) inputs[i] = row.load(first + i * step);
  float inverse_rms = 1.0f;
  if constexpr (Row::kKind == Input::kNormed)
    inverse_rms = find_inverse_rms<Row::kCols>(job, inputs, [&](uint32_t col) { return row.load(col); });

  constexpr bool kRolled = Held == 1 && Row::kKind == Input::kPlain;
  using Piece = decltype(row.template digest<false>(inputs[0], inverse_rms));
  Piece held[Held];
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    held[i] = row.template digest<kRolled>(inputs[i], inverse_rms);
    largest = max(largest, held[i].largest());
    if (first + i * step < end) row.keep(held[i], first + i * step);
  }
  // This loop reads the pieces that weren't held and, if the values are unusual, the held ones too. Sharing
  // it keeps the code for unusual values out of the fast path.
  const auto read_again = [&](bool skip_held, auto body) {
#pragma unroll 1
    for (uint32_t col = first + (skip_held ? Held * step : 0); col < end; col += step)
      body(row.template digest<true>(row.load(col), inverse_rms), col);
  };
  const bool finite = largest < kFloatInfinity;
  uint32_t amax = finite ? largest : 0;
  read_again(finite, [&](const Piece& piece, uint32_t) { amax = max(amax, piece.largest_finite()); });

  amax = cluster_max<Cluster>(amax);
  const float scale = find_scale(job, amax);
  if (first == 0) *element<float>(job.scale.values, row.index, 0) = scale;
  const Encoder encoder(job, divisor_for(amax, scale));
  const bool quick = encoder.is_quick(largest);
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    const uint32_t col = first + i * step;
    if (quick && col < end) row.store(encoder.encode_quickly(held[i]), col);
  }
  read_again(quick, [&](const Piece& piece, uint32_t col) {
    row.keep(piece, col);
    row.store(encoder.encode(piece), col);
  });
  if (Cluster::blocks() > 1) Cluster::wait_for_readers();
}

}  // namespace fp8mm::gpu

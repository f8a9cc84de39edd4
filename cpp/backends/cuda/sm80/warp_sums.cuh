// One warp's part of a tile's sums, in its registers. b is on the instruction's 16-row side, so that a may
// have as few as 8 rows. The warp widens a step of b once, and multiplies it by all its rows of a.
#pragma once

#include "backends/cuda/sm80/block_scales.cuh"
#include "backends/cuda/sm80/readers.cuh"

namespace fp8mm::cuda::sm80 {

template <class Config>
class WarpSums {
  static constexpr Tile kTile = Config::kTile;
  static constexpr int kM = kTile.m, kN = kTile.n, kK = kTile.k, kARowBytes = kTile.a_row_bytes();
  static constexpr int kWarpM = kTile.warp_m(), kWarpN = kTile.warp_n(), kWarpsK = kTile.warps_k,
                       kWarpK = kK / kWarpsK;
  static constexpr int kScaleBlocks = kTile.scale_blocks();
  static constexpr bool kWeightOnly = kTile.weight_only();
  static constexpr int kDown = kWarpN / kMmaRows, kAcross = kWarpM / kMmaCols;
  // What a warp sums before it applies scales.
  static constexpr int kScaledCols = std::min(kWarpK, kScaleCols);
  // The products for this many groups of 8 rows take turns, so that none waits for the one before it.
  static constexpr int kTogether = std::min(kAcross, kDown > 2 ? 1 : 2);
  static_assert(kWarpK % kStep == 0);

 public:
  using Multiplier = Products<kTile.generation, kTile.a_format, kTile.block_scales>;
  using Scales = StageScales<kM, kN, kScaleBlocks>;
  static constexpr int kRuns = kWarpK / kStep * kAcross / kTogether;

  // Where runs of b's rows have one scale, only the first two of a warp's rows carry it: a gate's and its
  // up's.
  __device__ static bool shares_b_scales(const Gemm& gemm) {
    return gemm.b_scale.values.row_stride == 0 ||
           (gemm.b_scale.block_rows % kWarpN == 0 &&
            gemm.d_cols() % (is_gated(gemm.epilogue.activation) ? kWarpN : 1) == 0);
  }

  __device__ explicit WarpSums(const Gemm& gemm)
      : b_scale_step_(pinned(shares_b_scales(gemm) ? 0 : kMmaRows / 2)) {}

  // This and add_scaled() call meanwhile(run) after each of their kRuns runs of products.
  template <class Work>
  __device__ void add(const uint8_t* stage, Work meanwhile) {
#pragma unroll
    for (int col = 0; col < kWarpK; col += kStep) add_step(stage, col, meanwhile);
  }

  // Only the stage's first `cols` columns have scales.
  template <class Work>
  __device__ void add_scaled(const uint8_t* stage, const Scales& scales, uint32_t cols, Work meanwhile) {
#pragma unroll
    for (int col = 0; col < kWarpK; col += kScaledCols) {
      if (kScaleBlocks == 1 || warp_k() + col < cols) add_scaled_steps(stage, col, scales, meanwhile);
    }
  }

  // Writes the sums to this warp's place in a matrix for each part of k.
  template <int Pitch>
  __device__ void write(float (&parts)[kWarpsK][kM][Pitch], bool scaled) const {
    const float unit = kWeightOnly && scaled ? 1.0f : Multiplier::kUnit;
    float units[kDown][2];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      // Four neighbouring lanes read each row of b.
      const bool nan =
          Multiplier::kNotesNans && (ballot(nans_[i / 2][i % 2] & kSigns) >> lane_index() / 4 * 4 & 15);
      units[i / 2][i % 2] = nan ? NAN : unit;
    }
    for_each_sum<kAcross>([&](int j, int i, int e) {
      parts[part()][own_row(j, e)][own_col(i, e)] = sums_[j][i][e] * units[i][e / 2];
    });
  }

 private:
  using B = typename Multiplier::B[kDown];
  using Sums = float[kDown][kMmaSums];  // For 8 rows of a.

  __device__ static uint32_t part() { return threadIdx.x / kWarpThreads % kWarpsK; }
  __device__ static uint32_t warp_k() { return part() * kWarpK; }
  __device__ static uint32_t warp_n() {
    return threadIdx.x / kWarpThreads / kWarpsK % (kN / kWarpN) * kWarpN;
  }
  __device__ static uint32_t warp_m() {
    return threadIdx.x / kWarpThreads / kWarpsK / (kN / kWarpN) % (kM / kWarpM) * kWarpM;
  }

  // The place in the tile of sums_[j][i][e].
  __device__ static int own_row(int j, int e) {
    return warp_m() + lane_index() % 4 * 2 + j * kMmaCols + e % 2;
  }
  __device__ static int own_col(int i, int e) {
    return warp_n() + lane_index() / 4 + i * kMmaRows + e / 2 * 8;
  }

  template <int Across, class Visit>
  __device__ static void for_each_sum(Visit visit) {
#pragma unroll
    for (int index = 0; index < Across * kDown * kMmaSums; ++index)
      visit(index / kMmaSums / kDown, index / kMmaSums % kDown, index % kMmaSums);
  }

  __device__ void read_b(B& b, const uint8_t* stage, int col) {
#pragma unroll
    for (int i = 0; i < kDown; ++i)
      b[i] = Multiplier::prepare(b_reader_.read(stage + kTile.a_bytes(), i * kMmaRows, col), nans_[i]);
  }

  // Adds one step's products to kTogether of `sums`, which are for the warp's rows of a from 8 * first on.
  __device__ void add_products(Sums* sums, const B& b, const uint8_t* stage, int first, int col) const {
    typename Multiplier::A a[kTogether];
#pragma unroll
    for (int j = 0; j < kTogether; ++j)
      a[j] = Multiplier::prepare(a_reader_.read(stage, (first + j) * kMmaCols, col));
#pragma unroll
    for (int index = 0; index < Multiplier::kParts * kTogether * kDown; ++index) {
      const int i = index % kDown, j = index / kDown % kTogether;
      Multiplier::add(sums[j][i], b[i], a[j], index / kDown / kTogether);
    }
  }

  template <class Work>
  __device__ void add_step(const uint8_t* stage, int col, Work meanwhile) {
    B b;
    read_b(b, stage, col);
#pragma unroll
    for (int first = 0; first < kAcross; first += kTogether) {
      if constexpr (Multiplier::kWholeChains) {
        add_products(sums_ + first, b, stage, first, col);
      } else {
        Sums step[kTogether] = {};
        add_products(step, b, stage, first, col);
        for_each_sum<kTogether>([&](int j, int i, int e) { sums_[first + j][i][e] += step[j][i][e]; });
      }
      meanwhile((col / kStep * kAcross + first) / kTogether);
    }
  }

  template <class Work>
  __device__ void add_scaled_steps(const uint8_t* stage, int col, const Scales& scales, Work meanwhile) {
    constexpr int kSteps = kScaledCols / kStep;
    B b[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) read_b(b[step], stage, col + step * kStep);
    const uint32_t block = kScaleBlocks > 1 ? (warp_k() + col) / kScaleCols : 0;
    float b_scales[kDown][2];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i)
      b_scales[i / 2][i % 2] = scales.b[block][first_b_scale_ + i * b_scale_step_];
#pragma unroll
    for (int first = 0; first < kAcross; first += kTogether) {
      Sums steps[kTogether] = {};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        add_products(steps, b[step], stage, first, col + step * kStep);
        meanwhile((col / kStep * kAcross + first * kSteps) / kTogether + step);
      }
      for_each_sum<kTogether>([&](int j, int i, int e) {
        // A weight-only product has no scale for a, so the unit takes its place.
        const float2 a_scales = kWeightOnly
                                    ? float2{Multiplier::kUnit, Multiplier::kUnit}
                                    : reinterpret_cast<const float2&>(scales.a[block][own_row(first + j, 0)]);
        float& sum = sums_[first + j][i][e];
        sum = scale_sum(steps[j][i][e], e % 2 ? a_scales.y : a_scales.x, b_scales[i][e / 2], sum);
      });
    }
  }

  const ActivationReader<kM, kARowBytes, kTile.a_form()> a_reader_{warp_m(), warp_k()};
  const WeightReader<kK> b_reader_{warp_n(), warp_k()};
  const uint32_t b_scale_step_;
  const uint32_t first_b_scale_ = pinned(warp_n() + lane_index() / 4 % (b_scale_step_ ? 8 : 2));
  Sums sums_[kAcross] = {};
  uint32_t nans_[kDown][2] = {};
};

}  // namespace fp8mm::cuda::sm80

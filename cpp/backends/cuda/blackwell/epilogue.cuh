// The epilogue. CUTLASS's own epilogues fix the types of the scales, the bias and d at compile time, and
// store whole tiles, which would overwrite the next group's rows.
//
// The threads that hold a tile's sums move them to shared memory, 32 columns at a time. After a barrier, each
// thread takes runs of eight neighbours, and finishes and stores them. A second barrier frees the memory.
// Only the first step depends on the architecture.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/detail.hpp>

#include "backends/cuda/blackwell/staging.hpp"
#include "backends/cuda/tile_scales.cuh"
#include "backends/gpu/epilogue.cuh"

namespace fp8mm::cuda::blackwell {

// The public names are those that CUTLASS uses.
template <class Config>
class Epilogue {
  static constexpr Tile kTile = Config::kTile;
  static constexpr int kRows = kTile.block_rows(), kCols = kTile.n;
  static constexpr int kSliceCols = 32, kSlices = kCols / kSliceCols;
  static constexpr int kPitch = kSliceCols + 4;  // Spreads a column over the banks.

 public:
  using ElementC = void;
  using ElementD = float;
  using StrideC = cute::Stride<int64_t, cute::_1, int64_t>;
  using StrideD = StrideC;
  using EpilogueTile = cute::Shape<cute::Int<kRows>, cute::Int<kSliceCols>>;
  // Each of four warps reads a quarter of the rows from tensor memory.
  using CopyOpT2R =
      std::conditional_t<kRows == 128, cute::SM100_TMEM_LOAD_32dp32b32x, cute::SM100_TMEM_LOAD_16dp256b4x>;
  static constexpr int ThreadCount = kTile.has_tensor_memory() ? 128 : 256;
  static constexpr uint32_t TmaTransactionBytes = 0;

  struct SharedStorage {
    TileScales<kRows, kCols> scales;
    alignas(16) float slice[kRows][kPitch];
  };

  struct Arguments {
    Gemm gemm;
    const TileRows* routes;
  };
  using Params = Arguments;

  static Params to_underlying_arguments(const auto&, const Arguments& arguments, void*) { return arguments; }
  static size_t get_workspace_size(const auto&, const Arguments&) { return 0; }

  __host__ __device__ explicit Epilogue(const Params& params) : params_(params) {}
  __device__ Epilogue(const Params& params, SharedStorage&) : params_(params) {}

  // For sums in tensor memory.
  template <bool OverlappingSums, class Pipeline, class State>
  __device__ auto operator()(Pipeline pipeline, State state, auto /*problem*/, auto /*shape*/, auto tile,
                             auto sums, SharedStorage& shared) const {
    using cute::_;
    static_assert(!OverlappingSums, "the slices would have to be read in an order that alternates");
    const auto slices =
        cute::flat_divide(sums(cute::make_coord(_, _), cute::_0{}, cute::_0{}), EpilogueTile{});
    const auto copier = cute::make_tmem_copy(CopyOpT2R{}, slices(_, _, cute::_0{}, cute::_0{}));
    static_assert(decltype(cute::size(copier))::value == ThreadCount);
    const int thread = threadIdx.x % ThreadCount;
    const auto sources = copier.get_slice(thread).partition_S(slices);
    auto target = copier.get_slice(thread).partition_D(slice_of(shared));
    finish_tile(tile, shared, thread, [&](int slice) {
      auto held = cute::make_tensor<float>(cute::shape(target));
      cute::copy(copier, sources(_, _, _, cute::_0{}, slice), held);
      cutlass::arch::fence_view_async_tmem_load();
      if (slice == kSlices - 1) pipeline.consumer_release(state);
      cute::copy(held, target);
    });
    ++state;
    return cute::make_tuple(state);
  }

  // For sums that sm100's mainloop has scaled and added up in registers. `copier` is the copy that read them
  // from tensor memory, and gives their layout.
  __device__ void operator()(auto /*problem*/, auto /*shape*/, auto tile, auto& sums, SharedStorage& shared,
                             auto copier) const {
    using cute::_;
    const int thread = threadIdx.x % ThreadCount;
    auto target = copier.get_slice(thread).partition_D(slice_of(shared));
    finish_tile(tile, shared, thread, [&](int slice) {
    // A run-time index would move the sums out of registers.
#pragma unroll
      for (int known = 0; known < kSlices; ++known) {
        if (known == slice) cute::copy(sums(_, _, _, cute::_0{}, known), target);
      }
    });
  }

  // For sums in the registers of the warps that multiplied.
  __device__ void operator()(auto /*problem*/, auto /*shape*/, auto tile, const auto& sums, auto multiplier,
                             auto /*residue*/, int thread, char* memory) const {
    auto& shared = *reinterpret_cast<SharedStorage*>(memory);
    // Otherwise the compiler works out this thread's addresses once for all tiles, and holds them in
    // registers that the mainloop needs.
    asm volatile("" : "+r"(thread));
    const auto places = multiplier.get_slice(thread).partition_C(
        cute::make_identity_tensor(cute::Shape<cute::Int<kRows>, cute::Int<kCols>>{}));
    // This layout maps every slice of the tile to the same memory.
    using Folded =
        cute::Layout<cute::Shape<cute::Int<kRows>, cute::Shape<cute::Int<kSliceCols>, cute::Int<kSlices>>>,
                     cute::Stride<cute::Int<kPitch>, cute::Stride<cute::_1, cute::_0>>>;
    auto targets = multiplier.get_slice(thread).partition_C(
        cute::make_tensor(cute::make_smem_ptr(shared.slice[0]), Folded{}));
    finish_tile(tile, shared, thread, [&](int slice) {
#pragma unroll
      for (int i = 0; i < cute::size(sums); ++i) {
        if (static_cast<uint32_t>(cute::get<1>(places(i))) / kSliceCols == slice) targets(i) = sums(i);
      }
    });
  }

 private:
  __device__ static auto slice_of(SharedStorage& shared) {
    return cute::make_tensor(cute::make_smem_ptr(shared.slice[0]),
                             cute::Layout<EpilogueTile, cute::Stride<cute::Int<kPitch>, cute::_1>>{});
  }

  __device__ static void synchronize() {
    cutlass::arch::NamedBarrier::sync(ThreadCount, cutlass::arch::ReservedNamedBarriers::EpilogueBarrier);
  }

  // share(slice) writes this thread's sums of a slice to shared memory.
  __device__ void finish_tile(auto tile, SharedStorage& shared, int thread, auto share) const {
    const Gemm& gemm = params_.gemm;
    const int64_t row_tile = cute::get<0>(tile), first_n = int64_t{cute::get<1>(tile)} * kCols;
    const TileRows rows =
        params_.routes ? params_.routes[row_tile] : TileRows{row_tile * kRows, gemm.m, 0, 0, false};
    if constexpr (kTile.scaling == Scaling::kRows) {
      if (!rows.past_groups) shared.scales.template load<ThreadCount>(gemm, rows, first_n, thread);
    } else if (thread < kCols && first_n + thread < gemm.n) {
      shared.scales.bias[thread] = load_bias(gemm, rows.b_matrix, first_n + thread);
    }
#pragma unroll 1
    for (int slice = 0; slice < kSlices; ++slice) {
      share(slice);
      synchronize();
      store_slice(rows, first_n, slice, shared, thread);
      synchronize();
    }
  }

  __device__ void store_slice(const TileRows& rows, int64_t first_n, int slice, const SharedStorage& shared,
                              int thread) const {
    constexpr int kAcross = kSliceCols / kPacket, kDown = ThreadCount / kAcross;
    const Gemm& gemm = params_.gemm;
    const int own_col = thread % kAcross * kPacket, tile_col = slice * kSliceCols + own_col;
    const int64_t col = first_n + tile_col;
    if (col >= gemm.n) return;
    const int count = min(gemm.n - col, int64_t{kPacket});
    const Matrix d = matrix_at(gemm.d, rows.a_matrix);
#pragma unroll 1
    for (int row = thread / kAcross; row < kRows && rows.first + row < rows.end; row += kDown) {
      Packet values = {};
      if (!rows.past_groups) {
#pragma unroll
        for (int i = 0; i < kPacket; ++i) {
          const float sum = shared.slice[row][own_col + i];
          values.at[i] = kTile.scaling == Scaling::kRows ? shared.scales.apply(sum, row, tile_col + i)
                                                         : sum + shared.scales.bias[tile_col + i];
        }
        if (needs_finishing(gemm))
          values = finish_run<kPacket>(gemm, values, rows.a_matrix, rows.first + row, col, count);
      }
      store_packet(d, values, rows.first + row, col, count);
    }
  }

  const Params& params_;
};

template <class Config>
using AdaptedEpilogue = std::conditional_t<
    Config::kTile.has_tensor_memory(),
    cutlass::epilogue::collective::detail::Sm100TmaWarpSpecializedAdapter<Epilogue<Config>>,
    cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter<Epilogue<Config>>>;

}  // namespace fp8mm::cuda::blackwell

// The epilogue, as the only node of CUTLASS's visitor tree. CUTLASS's own nodes fix the types of the scales,
// the bias and d at compile time, which would take 108 kernels for each tile.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>

#include "backends/cuda/tile_scales.cuh"

namespace fp8mm::cuda::blackwell {

// CUTLASS only moves an Element, so one of 16 bits can hold either bfloat16 or float16.
template <class Element>
__device__ Element to_element(float value, fp8mm_type type) {
  if constexpr (sizeof(Element) == 4) {
    return value;
  } else {
    return Element::bitcast(type == FP8MM_FLOAT16 ? pack<__half>(value, 0) : pack<__nv_bfloat16>(value, 0));
  }
}

// The names in it are those that CUTLASS calls.
template <int Rows, int Cols, class Element>
struct Finish {
  using SharedStorage = TileScales<Rows, Cols>;
  using Arguments = Gemm;
  using Params = Gemm;

  static Params to_underlying_arguments(const auto&, const Arguments& gemm, void*) { return gemm; }
  static size_t get_workspace_size(const auto&, const Arguments&) { return 0; }

  __device__ Finish(const Params& gemm, const SharedStorage& scales)
      : gemm(gemm), scales(const_cast<SharedStorage&>(scales)) {}

  __device__ bool is_producer_load_needed() const { return false; }
  __device__ bool is_C_load_needed() const { return false; }
  __device__ auto get_producer_load_callbacks(const auto&) {
    return cutlass::epilogue::fusion::EmptyProducerLoadCallbacks{};
  }

  // One thread's work on one tile. Places gives the row and column of each of its sums.
  template <int Threads, class Places>
  struct Callbacks : cutlass::epilogue::fusion::EmptyConsumerStoreCallbacks {
    const Gemm& gemm;
    SharedStorage& scales;
    int64_t first_m, first_n;
    int thread;
    Places places;

    // The last store of the tile before has a barrier, so no thread still reads its scales.
    __device__ void begin() {
      scales.template load<Threads>(gemm, {first_m, gemm.m, 0, 0, false}, first_n, thread);
    }
    __device__ bool begin_sync_needed() const { return true; }

    template <int Count>
    __device__ auto visit(const cutlass::Array<float, Count>& sums, int fragment, int down, int across) {
      const auto here = places(cute::_, cute::_, cute::_, down, across);
      cutlass::Array<Element, Count> results;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const auto place = here(fragment * Count + i);
        results[i] =
            to_element<Element>(scales.apply(sums[i], cute::get<0>(place), cute::get<1>(place)), gemm.d.type);
      }
      return results;
    }
  };

  template <bool ReferenceSource>
  __device__ auto get_consumer_store_callbacks(const auto& args) {
    const auto places = cutlass::epilogue::fusion::detail::sm90_partition_for_epilogue<ReferenceSource>(
        cute::make_identity_tensor(cute::Shape<cute::Int<Rows>, cute::Int<Cols>>{}), args.epi_tile,
        args.tiled_copy, args.thread_idx);
    constexpr int kThreads = decltype(cute::size(args.tiled_copy))::value;
    return Callbacks<kThreads, decltype(places)>{{},
                                                 gemm,
                                                 scales,
                                                 int64_t{cute::get<0>(args.tile_coord_mnkl)} * Rows,
                                                 int64_t{cute::get<1>(args.tile_coord_mnkl)} * Cols,
                                                 args.thread_idx,
                                                 places};
  }

  const Gemm& gemm;
  SharedStorage& scales;
};

}  // namespace fp8mm::cuda::blackwell

// The GEMM for Blackwell: CUTLASS's persistent, warp-specialised kernels, with our routing and epilogue. One
// warp loads stages by TMA. On sm100 one thread multiplies into tensor memory, alone or for a pair of
// multiprocessors, while four warps finish the tile before. On sm120 eight warps multiply in registers.
//
// The same source also compiles for Hopper, so that all of it but CUTLASS's mainloop, the reading of tensor
// memory and MXFP8 can be tested there.
#pragma once

#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "backends/cuda/blackwell/epilogue.cuh"
#include "backends/cuda/blackwell/instances.hpp"
#include "backends/cuda/blackwell/mainloop.cuh"
#include "backends/cuda/blackwell/tensor_map.hpp"
#include "backends/cuda/dependent_launch.cuh"

namespace fp8mm::cuda::blackwell {

using Sizes = cute::Shape<int, int, int, int>;  // m, n, k and the matrices.

template <class Config>
using CutlassKernel = cutlass::gemm::kernel::GemmUniversal<
    Sizes, RoutedMainloop<Config, sizeof(typename Epilogue<Config>::SharedStorage)>, AdaptedEpilogue<Config>>;

// This keeps CUTLASS's types out of the kernel's symbol. nvcc and the host's compiler disagree on whether
// some constants in them are signed, and the host would then name a kernel that was never compiled.
template <class Config>
struct Parameters {
  typename CutlassKernel<Config>::Params cutlass;
};

template <class Config>
__global__ void __launch_bounds__(CutlassKernel<Config>::MaxThreadsPerBlock, 1)
    gemm(const __grid_constant__ Parameters<Config> parameters) {
  extern __shared__ __align__(1024) char shared[];
  wait_for_previous_kernel();
  CutlassKernel<Config>()(parameters.cutlass, shared);
}

// The order in which staging.cu writes MXFP8's scales is the one in which CUTLASS reads them.
template <int... Words>
consteval bool has_cutlass_order(std::integer_sequence<int, Words...>) {
  return ((MxLayouts::SfAtom{}(mx_row_of_word(Words), 3 * kMxCols) == 4 * Words + 3) && ...);
}
static_assert(has_cutlass_order(std::make_integer_sequence<int, kScaledSide>()));

template <Scaling Kind>
void describe_scales(const Staged& staged, auto& mainloop) {
  using Layouts = std::conditional_t<Kind == Scaling::kMx, MxLayouts, BlockLayouts>;
  const Sizes sizes(int(staged.row_tiles * kScaledSide), int(staged.gemm.n), int(staged.gemm.k),
                    int(staged.gemm.batch));
  mainloop.ptr_SFA = reinterpret_cast<decltype(mainloop.ptr_SFA)>(staged.a_scales);
  mainloop.ptr_SFB = reinterpret_cast<decltype(mainloop.ptr_SFB)>(staged.b_scales);
  mainloop.layout_SFA = Layouts::tile_atom_to_shape_SFA(sizes);
  mainloop.layout_SFB = Layouts::tile_atom_to_shape_SFB(sizes);
  // Every matrix of b meets the same scales of a, so their batch stride is 0.
  if constexpr (Kind == Scaling::kMx) {
    cute::get<2, 1>(mainloop.layout_SFA.stride()) = 0;
  } else {
    cute::get<2>(mainloop.layout_SFA.stride()) = 0;
  }
}

template <class Config>
Status launch_gemm(const Staged& staged, const Device& device, void* stream) {
  using Kernel = CutlassKernel<Config>;
  constexpr Tile kTile = Config::kTile;
  const Gemm& problem = staged.gemm;
  // TMA wants a stride even for a single row.
  const auto strides = [&](const Matrix& matrix) {
    return cute::make_stride(matrix.row_stride ? matrix.row_stride : round_up(problem.k, kTmaAlignment),
                             cute::_1{}, matrix.batch_stride);
  };
  typename Kernel::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGemm;
  arguments.problem_shape = Sizes(int(staged.rows), int(problem.n), int(problem.k), 1);
  auto& mainloop = arguments.mainloop;
  mainloop.ptr_A = static_cast<decltype(mainloop.ptr_A)>(staged.a.data);
  mainloop.dA = strides(staged.a);
  mainloop.ptr_B = static_cast<decltype(mainloop.ptr_B)>(problem.b.data);
  mainloop.dB = strides(problem.b);
  mainloop.matrices = problem.batch;
  mainloop.routes = staged.routes;
  if constexpr (kTile.scaling != Scaling::kRows) describe_scales<kTile.scaling>(staged, mainloop);
  arguments.epilogue = {problem, staged.routes};
  arguments.hw_info.device_id = device.index;
  arguments.hw_info.sm_count = device.units;
  Parameters<Config> parameters{Kernel::to_underlying_arguments(arguments, nullptr)};
  auto& params = parameters.cutlass;

  // The cluster's shape is fixed, so sm100 never uses its fallback descriptors, and only these need mending.
  const auto span = [&](const Matrix& matrix, int64_t rows) {
    return (problem.batch - 1) * matrix.batch_stride + (rows - 1) * matrix.row_stride + problem.k;
  };
  mend_tensor_map(params.mainloop.tma_load_a.get_tma_descriptor(), span(staged.a, staged.rows));
  mend_tensor_map(params.mainloop.tma_load_b.get_tma_descriptor(), span(problem.b, problem.n));
  if constexpr (kTile.scaling == Scaling::kMx) {
    mend_tensor_map(params.mainloop.tma_load_sfa.get_tma_descriptor(),
                    staged.a_scale_words * sizeof(uint32_t));
    mend_tensor_map(params.mainloop.tma_load_sfb.get_tma_descriptor(),
                    staged.b_scale_words * sizeof(uint32_t));
  }
  return cuda::launch({as_function(gemm<Config>), Kernel::get_grid_shape(params), Kernel::get_block_shape(),
                       kTile.blocks > 1 ? dim3(kTile.blocks) : kNoCluster, Kernel::SharedStorageSize},
                      &parameters, device, stream);
}

template <class Config>
Entry make_entry(const char* name) {
  constexpr int kSharedBytes = (Config::kTile.architecture == 120 ? 99 : 227) * 1024;
  static_assert(CutlassKernel<Config>::SharedStorageSize <= kSharedBytes);
  return {name, Config::kTile, as_function(gemm<Config>), launch_gemm<Config>};
}

}  // namespace fp8mm::cuda::blackwell

// Picks CUTLASS's mainloop for a tile, and routes it: each tile of rows meets the matrix of b that its route
// names.
#pragma once

#include <cutlass/detail/blockwise_scale_layout.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>

#include "backends/cuda/blackwell/staging.hpp"
#include "backends/cuda/tma.hpp"

namespace fp8mm::cuda::blackwell {

// One type for each kind of Scaling, in its order.
template <class Config, class... Types>
using ByScaling = std::tuple_element_t<static_cast<int>(Config::kTile.scaling), std::tuple<Types...>>;

template <class Config, int Architecture = Config::kTile.architecture>
struct Target;

template <class Config>
struct Target<Config, 100> {
  using Arch = cutlass::arch::Sm100;
  using Schedule =
      std::conditional_t<Config::kTile.blocks == 2, cutlass::gemm::KernelTmaWarpSpecialized2SmSm100,
                         ByScaling<Config, cutlass::gemm::KernelTmaWarpSpecialized1SmSm100,
                                   cutlass::gemm::KernelTmaWarpSpecializedBlockwise1SmSm100,
                                   cutlass::gemm::KernelTmaWarpSpecialized1SmMxf8f6f4Sm100>>;
};

template <class Config>
struct Target<Config, 120> {
  using Arch = cutlass::arch::Sm120;
  using Schedule = ByScaling<Config, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                             cutlass::gemm::KernelTmaWarpSpecializedBlockwiseCooperativeSm120,
                             cutlass::gemm::KernelTmaWarpSpecializedMxf8f6f4Sm120>;
};

template <class Config>
struct Target<Config, 90> {
  using Arch = cutlass::arch::Sm90;
  using Schedule = ByScaling<Config, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                             cutlass::gemm::KernelTmaWarpSpecializedCooperativeFP8Blockwise>;
};

using BlockLayouts = cutlass::detail::Sm1xxBlockwiseScaleConfig<1, kScaledSide, kScaledSide>;
using MxLayouts = cutlass::detail::Sm1xxBlockScaledConfig<kMxCols>;

// `OtherBytes` is the shared memory that the stages must leave.
template <class Config, int OtherBytes>
struct Stock {
  static constexpr Tile kTile = Config::kTile;
  static_assert(kTile.scaling == Scaling::kRows || (kTile.m == kScaledSide && kTile.n == kScaledSide &&
                                                    kTile.k == kScaledSide && kTile.blocks == 1));
  using Code = cutlass::float_e4m3_t;
  using Element = ByScaling<Config, Code, Code, cutlass::mx_float8_t<Code>>;
  using Dense = cutlass::arch::OpClassTensorOp;
  template <class Order, class Scales>
  using Layout = ByScaling<Config, Order, cute::tuple<Order, Scales>, Order>;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      typename Target<Config>::Arch,
      ByScaling<Config, Dense, Dense, cutlass::arch::OpClassBlockScaledTensorOp>, Element,
      Layout<cutlass::layout::RowMajor, BlockLayouts::LayoutSFA>, kTmaAlignment, Element,
      Layout<cutlass::layout::ColumnMajor, BlockLayouts::LayoutSFB>, kTmaAlignment, float,
      cute::Shape<cute::Int<kTile.has_tensor_memory() ? kTile.m : kTile.block_rows()>, cute::Int<kTile.n>,
                  cute::Int<kTile.k>>,
      cute::Shape<cute::Int<kTile.blocks>, cute::_1, cute::_1>,
      cutlass::gemm::collective::StageCountAutoCarveout<OtherBytes>,
      typename Target<Config>::Schedule>::CollectiveOp;
};

// CUTLASS's kernel sees the tiles of a single product, but its mainloop is given a batch in which every
// matrix of a is the same. So to pick a tile's b, its route (staging.hpp) only replaces the tile's batch
// coordinate.
template <class Base>
struct Routed : Base {
  struct Arguments : Base::Arguments {
    int matrices;
    const TileRows* routes;
  };

  struct Params : Base::Params {
    const TileRows* routes;
  };

  using Base::Base;

  static Params to_underlying_arguments(const auto& problem, const Arguments& arguments, auto... rest) {
    return {Base::to_underlying_arguments(cute::replace<3>(problem, arguments.matrices), arguments, rest...),
            arguments.routes};
  }

  __device__ static auto route(const Params& params, const auto& tile) {
    return cute::replace<3>(tile, params.routes ? params.routes[cute::get<0>(tile)].b_matrix : 0);
  }
};

// sm100's mainloops get their parameters once, in the constructor.
template <class Base>
class RoutedSm100 : public Routed<Base> {
 public:
  using Params = typename Routed<Base>::Params;

  __device__ RoutedSm100(const Params& params, auto... rest)
      : Routed<Base>(params, rest...), params_(params) {}

  __device__ auto load(auto pipeline, auto state, const auto& inputs, const auto& tile, auto... rest) {
    return Base::load(pipeline, state, inputs, this->route(params_, tile), rest...);
  }
  __device__ auto load_ab(auto pipeline, auto state, const auto& inputs, const auto& tile, auto... rest) {
    return Base::load_ab(pipeline, state, inputs, this->route(params_, tile), rest...);
  }
  __device__ auto load_sf(auto pipeline, auto state, const auto& inputs, const auto& tile, auto... rest) {
    return Base::load_sf(pipeline, state, inputs, this->route(params_, tile), rest...);
  }

 private:
  const Params& params_;
};

// sm120's and Hopper's mainloops get their parameters with each tile.
template <class Base>
struct RoutedSm120 : Routed<Base> {
  __device__ void load(const auto& params, auto pipeline, auto state, const auto& inputs, const auto& tile,
                       auto&&... rest) {
    Base::load(params, pipeline, state, inputs, this->route(params, tile), rest...);
  }
  __device__ void load_auxiliary(const auto& params, auto pipeline, auto state, const auto& inputs,
                                 const auto& tile, auto&&... rest) {
    Base::load_auxiliary(params, pipeline, state, inputs, this->route(params, tile), rest...);
  }
};

template <class Config, int OtherBytes, class Base = typename Stock<Config, OtherBytes>::Mainloop>
using RoutedMainloop =
    std::conditional_t<Config::kTile.has_tensor_memory(), RoutedSm100<Base>, RoutedSm120<Base>>;

}  // namespace fp8mm::cuda::blackwell

// One tile's sums, by Composable Kernel's block-level XDL pipeline.
//
// CK's device-level GEMMs fix every type at compile time and address whole tensors with 32 bits. Here the
// pipeline sees only the rows of one tile, so tensors may have any size, and it leaves the epilogue to us.
//
// b is CK's first operand and a its second, which gives a lane four neighbouring columns of d.
#pragma once

#include "backends/hip/ck/copier.cuh"

namespace fp8mm::hip::xdl {

// A step of k of an operand's kRows rows in LDS, which kWaves waves divide among them.
template <Tile kTile, int kRows, int kWaves>
struct Stage {
  static constexpr int kPackets = kTile.k / kPacket;

  // [packet, row, byte]. A row's index permutes its packets, so that a column of packets spans all banks.
  __device__ static constexpr auto by_packet() {
    return ck::transform_tensor_descriptor(
        ck::make_naive_tensor_descriptor(kSizes<kPackets, kRows, kPacket>, kSizes<kPacket, kTile.k, 1>),
        ck::make_tuple(ck::make_xor_with_modulo_transform(kSizes<kRows, kPackets>),
                       ck::make_pass_through_transform(ck::Number<kPacket>{})),
        ck::make_tuple(Dims<1, 0>{}, Dims<2>{}), ck::make_tuple(Dims<1, 0>{}, Dims<2>{}));
  }

  // The same bytes as [repeat, wave, row, k].
  __device__ static constexpr auto by_wave() {
    return ck::transform_tensor_descriptor(
        by_packet(),
        ck::make_tuple(ck::make_merge_transform_v3_division_mod(kSizes<kPackets, kPacket>),
                       ck::make_unmerge_transform(kSizes<kRows / (kWaves * kMfma), kWaves, kMfma>)),
        ck::make_tuple(Dims<0, 2>{}, Dims<1>{}), ck::make_tuple(Dims<3>{}, Dims<0, 1, 2>{}));
  }

  __device__ static auto buffer(Code* data) {
    return ck::make_dynamic_buffer<ck::AddressSpaceEnum::Lds>(data, ck::Number<kRows * kTile.k>{});
  }
};

template <Tile kTile>
class Mainloop {
  using A = Stage<kTile, kTile.m, kTile.waves_m>;
  using B = Stage<kTile, kTile.n, kTile.waves_n>;

  // The bytes of a row that a lane multiplies at once. With two packets CK picks gfx950's longer instruction.
#if defined(__gfx950__)
  static constexpr int kPack = 2 * kPacket;
#else
  static constexpr int kPack = kPacket;
#endif
  static constexpr auto kVersion = kTile.pipeline == Pipeline::kMemory ? ck::BlockGemmPipelineVersion::v2
                                                                       : ck::BlockGemmPipelineVersion::v3;
  using Pipe = ck::remove_cvref_t<
      decltype(ck::BlockGemmPipeline_Selector<
               kVersion, ck::BlockGemmPipelineScheduler::Intrawave, kTile.threads(), Code, Code, Code, float,
               decltype(B::by_packet()), decltype(A::by_packet()), decltype(B::by_wave()),
               decltype(A::by_wave()), kPacket, kPacket, kTile.n, kTile.m, kTile.k, kMfma, kMfma,
               kTile.repeats_n(), kTile.repeats_m(), kPack>())>;

  // CK compiles a pipeline for one way of ending its loop. Steps of zeros, which load nothing, make any k end
  // that way.
  static constexpr auto kTail = Pipe::BlockLoopTailNum(2 * Pipe::PrefetchStages);

  __device__ static int steps_for(int k) {
    int steps = (k + kTile.k - 1) / kTile.k;
    while (!Pipe::BlockHasHotloop(steps) || Pipe::BlockLoopTailNum(steps) != kTail) ++steps;
    return steps;
  }

 public:
  struct Storage {
    alignas(kPacket) char bytes[kTile.step_bytes()];
  };

  // All threads of the block must call this. a_source and b_source are the Copiers' `source` functions.
  __device__ __forceinline__ void run(const Rows& a, auto a_source, const Rows& b, auto b_source,
                                      Storage& lds) {
    Copier<kTile, kTile.m, Pipe::GlobalBufferNum> a_copier(a, a_source);
    Copier<kTile, kTile.n, Pipe::GlobalBufferNum> b_copier(b, b_source);
    auto a_lds = A::buffer(reinterpret_cast<Code*>(lds.bytes));
    auto b_lds = B::buffer(reinterpret_cast<Code*>(lds.bytes) + kTile.m * kTile.k);
    pipe_.template Run<true, kTail>(b, B::by_packet(), b_copier, nullptr, b_lds, kTile.k,  //
                                    a, A::by_packet(), a_copier, nullptr, a_lds, kTile.k,  //
                                    pipe_.GetCThreadBuffer(), steps_for(a.k));
  }

  // A slab is kTile.waves_m * kMfma whole rows of the tile. Calls visit(row, col, sums) for each four
  // neighbours of that slab that the lane holds, with rows counted from the slab's first.
  template <class Visit>
  __device__ __forceinline__ void visit_slab(int slab, Visit visit) {
    constexpr ck::Number<0> kFirst;
    const auto origin = Pipe::CalculateCThreadOriginDataIndex(kFirst, kFirst, kFirst, kFirst);
    const int col = origin[kFirst], row = origin[ck::Number<1>{}];
    // Registers can't be indexed at run time.
    ck::static_for<0, kTile.repeats_m(), 1>{}([&](auto i) {
      if (i != slab) return;
      ck::static_for<0, kTile.repeats_n(), 1>{}([&](auto j) {
        constexpr ck::Number<(j * kTile.repeats_m() + i) * 4> kOffset;
        const auto& sums = pipe_.GetCThreadBuffer().GetVectorTypeReference(kOffset);
        visit(row, col + j * kTile.waves_n * kMfma, sums.template AsType<ck::float4_t>()[kFirst]);
      });
    });
  }

 private:
  Pipe pipe_;
};

}  // namespace fp8mm::hip::xdl

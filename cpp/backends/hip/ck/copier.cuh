// Moves an operand's rows from memory through registers to LDS, when CK's pipeline says so.
//
// It stands in for CK's ThreadGroupTensorSliceTransfer, and has its method names. CK's class holds single
// bytes, which clang takes apart and joins again inside the loop.
#pragma once

#include "backends/hip/ck/library.cuh"
#include "backends/hip/ck/tile.hpp"

namespace fp8mm::hip::xdl {

// A range of an operand's rows that includes those that a tile needs. Each has `k` bytes.
struct Rows {
  const void* data;
  int count, stride, k;
};

// Neighbouring lanes load neighbouring packets of a row. Each holds kInFlight steps of k.
template <Tile kTile, int kRows, int kInFlight>
class Copier {
  using Packet = ck::int32x4_t;
  static constexpr int kWord = sizeof(int32_t);
  static constexpr int kPacketsPerRow = kTile.k / kPacket;
  static constexpr int kRowsAtOnce = kTile.threads() / kPacketsPerRow;
  static_assert(kRows % kRowsAtOnce == 0);

 public:
  // source(row) says which of `rows` a row of the tile takes.
  template <class Source>
  __device__ Copier(const Rows& rows, Source source) {
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) starts_[i] = source(row(i)) * rows.stride;
  }

  // Past k it reads zeros.
  template <int kBuffer = 0>
  __device__ void RunRead(const Rows& rows, std::nullptr_t, ck::Number<kBuffer> = {}) {
    const int extent = (rows.count - 1) * rows.stride + rows.k;
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const unsigned offset = starts_[i] + col_;
      packets_[kBuffer][i] = ck::amd_buffer_load_invalid_element_return_zero<int32_t, kPacket / kWord>(
          static_cast<const int32_t*>(rows.data), offset / kWord, col_ < rows.k, extent / kWord);
    }
  }

  __device__ void MoveSrcSliceWindow(const Rows&, int step) { col_ += step; }

  template <class Layout, class Buffer, int kBuffer = 0>
  __device__ void RunWrite(const Layout& layout, Buffer& lds, ck::Number<kBuffer> = {}) const {
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const int offset = layout.CalculateOffset(ck::make_multi_index(packet(), row(i), 0));
      using Target = Packet __attribute__((may_alias));
      *reinterpret_cast<Target*>(lds.p_data_ + offset) = packets_[kBuffer][i];
    }
  }

 private:
  __device__ static int packet() { return threadIdx.x % kPacketsPerRow; }
  __device__ static int row(int i) { return threadIdx.x / kPacketsPerRow + i * kRowsAtOnce; }

  int col_ = packet() * kPacket;
  int starts_[kRows / kRowsAtOnce];
  Packet packets_[kInFlight][kRows / kRowsAtOnce];
};

}  // namespace fp8mm::hip::xdl

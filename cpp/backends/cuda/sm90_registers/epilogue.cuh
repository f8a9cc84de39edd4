// From a warp's sums to its columns of d. The sums lie transposed in the registers. A plain result, gated or
// not, is stored from there, two columns at a time. Otherwise the warp transposes a chunk of rows at a time
// in shared memory of its own, and then each lane finishes eight neighbours in a row. Where two warps hold
// gates and their ups, each reads the other's chunk too, and finishes half of the results.
#pragma once

#include "backends/cuda/sm90/predicated.cuh"
#include "backends/cuda/sm90_registers/scale_rows.cuh"
#include "backends/cuda/sm90_registers/weights.cuh"
#include "backends/gpu/packet.cuh"

namespace fp8mm::cuda::sm90_registers {

template <class C>
class Epilogue {
 public:
  __device__ Epilogue(const Block<C>& block, const Work& work, const WeightRows<C>& rows, int warp)
      : block_(block),
        gemm_(block.gemm),
        plan_(block.plan),
        work_(work),
        rows_(rows),
        warp_(warp),
        chunk_(block.control().chunks[warp]) {
    if (kLoadsEarly && work.k_tiles) load_scales();
  }

  __device__ __forceinline__ void write(typename C::Sums& sums) {
    if (gemm_.epilogue.residual.type) prefetch_residual();
    if (work_.k_tiles) {
      if (!kLoadsEarly) load_scales();
      scale(sums);
    }
    if (!plan_.plain || cols_left() < kWarpCols >> plan_.gated) return write_any(sums);
    plan_.gated ? write_gated(sums) : write_plain(sums);
  }

 private:
  static constexpr int kRowLoads = (C::kM + kWarpThreads - 1) / kWarpThreads;
  static constexpr int kRowPackets = kWarpCols / kPacket;
  // The mainloop hides the loads of the scales, unless it has no registers to spare for them.
  static constexpr bool kLoadsEarly = C::kWeightOnly || C::kM == 16 || C::kM == 64;

  __device__ bool scales_a() const { return !C::kWeightOnly && !plan_.scales_slices; }
  __device__ int first_col() const { return work_.first_col + rows_.first_col(); }
  __device__ int cols_left() const { return (static_cast<int>(gemm_.n) >> plan_.gated) - first_col(); }

  // The address of one of the tile's rows and the warp's columns in d or the residual.
  __device__ char* address_in(const Matrix& matrix, int row, int col) const {
    const int64_t index = work_.a_matrix * matrix.batch_stride + (work_.first_row + row) * matrix.row_stride +
                          (first_col() + col) * matrix.col_stride;
    return static_cast<char*>(matrix.data) + index * bytes_of(matrix.type);
  }

  // Each lane takes the scale and the bias of a column, and the scales of some rows.
  __device__ void load_scales() {
    const uint32_t b_row = block_.b_row(work_, rows_.of_column(lane_index() % kWarpCols));
    if (!plan_.scales_slices)
      ScaleRows<1>(gemm_.b_scale, plan_.b_blocks, work_.b_matrix, [&](int) {
        return b_row;
      }).load(0, b_scale_);
    if (const Matrix& bias = gemm_.epilogue.bias; bias.type)
      bias_ = load_bits(bias.data, bias.type, work_.b_matrix * bias.batch_stride + b_row * bias.col_stride);
    if (!scales_a()) return;
    ScaleRows<kRowLoads>(gemm_.a_scale, plan_.a_blocks, work_.a_matrix, [&](int i) {
      return work_.first_row + min(i * kWarpThreads + lane_index(), work_.rows - 1);
    }).load(0, a_scales_);
  }

  __device__ void prefetch_residual() const {
    if (work_.rows <= kChunkRows || cols_left() <= 0) return;
#pragma unroll 1
    for (int row = lane_index(); row < work_.rows; row += kWarpThreads)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address_in(gemm_.epilogue.residual, row, 0)));
  }

  __device__ __forceinline__ void scale(typename C::Sums& sums) const {
    const float b_scale = plan_.scales_slices ? 1.0f : scale_to_float(b_scale_[0], gemm_.b_scale.values.type);
    const float bias = to_float(bias_, gemm_.epilogue.bias.type);
    float a_scales[kRowLoads], b_scales[2], biases[2];
    ScaleRows<kRowLoads>::convert(a_scales_, gemm_.a_scale.values.type, a_scales);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      b_scales[half] = shuffle(b_scale, rows_.in_warp(half));
      biases[half] = shuffle(bias, rows_.in_warp(half));
    }
#pragma unroll
    for (int i = 0; i < C::kM / 4; ++i) {
      const int row = i / 2 * 8 + i % 2;  // Lane 0's row.
      float a_scale = 1;
      if constexpr (!C::kWeightOnly)
        a_scale = shuffle(scales_a() ? a_scales[row / kWarpThreads] : 1.0f,
                          row % kWarpThreads + lane_index() % 4 * 2);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float& sum = sums[i / 2 * 4 + half * 2 + i % 2];
        sum = scale_sum(sum, a_scale, b_scales[half], biases[half]);
      }
    }
  }

  // Where a thread's sums go in the chunk, for each of its rows of the weights.
  using Places = int[2];

  __device__ void find_places(Places& places) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) places[i] = opaque(lane_index() % 4 * 2 * kChunkPitch + rows_.in_warp(i));
  }

  __device__ void put_chunk(const typename C::Sums& sums, const Places& places, int first) const {
#pragma unroll
    for (int i = 0; i < kChunkRows / 2; ++i)
      (chunk_ + places[i / 2 % 2])[(i / 4 * 8 + i % 2) * kChunkPitch] = sums[first / 2 + i];
  }

  // Registers have no run-time index, so a tree of branches finds the chunk among the rows from Begin to End.
  template <int Begin, int End>
  __device__ void find_and_put_chunk(const typename C::Sums& sums, const Places& places, int first) const {
    if constexpr (End - Begin > kChunkRows) {
      constexpr int kMiddle = (Begin + End) / 2;
      first < kMiddle ? find_and_put_chunk<Begin, kMiddle>(sums, places, first)
                      : find_and_put_chunk<kMiddle, End>(sums, places, first);
    } else {
      put_chunk(sums, places, Begin);
      // The asm keeps the branches apart. If the compiler merged them, their stores would index the registers
      // after all.
      asm volatile("// chunk %0" ::"n"(Begin) : "memory");
    }
  }

  __device__ void meet_other_warp() const {
    __syncwarp();
    if (plan_.ups_in_next_warp)
      asm volatile("bar.sync %0, %1;" ::"r"(1 + warp_ / 2), "n"(2 * kWarpThreads) : "memory");
  }

  __device__ static Packet take_packet(const float* first) {
    return reinterpret_cast<const RawPacket<float>*>(first)->widened(FP8MM_FLOAT32);
  }

  __device__ uint4 round_to_16_bits(const Packet& values) const {
    const auto round_to = [&]<class T>(T) {
      const float* at = values.at;
      return uint4{pack<T>(at[0], at[1]), pack<T>(at[2], at[3]), pack<T>(at[4], at[5]),
                   pack<T>(at[6], at[7])};
    };
    return gemm_.d.type == FP8MM_BFLOAT16 ? round_to(BFloat16()) : round_to(Half());
  }

  __device__ __forceinline__ void write_plain(const typename C::Sums& sums) const {
    const int first_row = lane_index() % 4 * 2, rows = opaque(work_.rows - first_row), col = rows_.in_warp(0);
    char* const target = address_in(gemm_.d, first_row, col & ~1);
    const uint32_t row_bytes = opaque(2 * gemm_.d.row_stride), order = opaque(col % 2 ? 0x1032 : 0x3210);
    const auto write_as = [&]<class T>(T) __attribute__((always_inline)) {
#pragma unroll
      for (uint32_t i = 0; i < C::kM / 4; ++i) {
        const int row = i / 2 * 8 + i % 2, first = i / 2 * 4 + i % 2;
        sm90::store_if(row < rows, reinterpret_cast<float*>(target + uint64_t{row_bytes} * row),
                       from_bits(__byte_perm(pack<T>(sums[first], sums[first + 2]), 0, order)));
      }
    };
    gemm_.d.type == FP8MM_BFLOAT16 ? write_as(BFloat16()) : write_as(Half());
  }

  // The warp of the gates keeps the even rows of a, and that of the ups the odd ones. Afterwards the first
  // two of every four sums are the gates of neighbouring columns, and the other two are their ups.
  __device__ __forceinline__ void trade_with_other_warp(typename C::Sums& sums, int lane) const {
    constexpr int kSums = std::min(C::kM / 2, 16);  // Half of these fit a chunk.
    const bool has_ups = warp_ % 2;
    float2* const sent = reinterpret_cast<float2*>(chunk_) + lane;
    const float2* received = reinterpret_cast<const float2*>(block_.control().chunks[warp_ ^ 1]) + lane;
#pragma unroll
    for (int first = 0; first < C::kM / 2; first += kSums) {
      meet_other_warp();
#pragma unroll
      for (int i = 0; i < kSums / 4; ++i) {
        const float* four = &sums[first + 4 * i];
        sent[i * kWarpThreads] = {has_ups ? four[0] : four[1], has_ups ? four[2] : four[3]};
      }
      meet_other_warp();
#pragma unroll
      for (int i = 0; i < kSums / 4; ++i) {
        float* four = &sums[first + 4 * i];
        const float2 other = received[i * kWarpThreads];
        const float2 gates = has_ups ? other : float2{four[0], four[2]};
        const float2 ups = has_ups ? float2{four[1], four[3]} : other;
        four[0] = gates.x, four[1] = gates.y, four[2] = ups.x, four[3] = ups.y;
      }
    }
  }

  // Every four sums give two results. Without the trade above, those lie in one column, so neighbouring quads
  // then swap one each.
  __device__ __forceinline__ void write_gated(typename C::Sums& sums) const {
    const int lane = lane_index();
    const bool trades = plan_.ups_in_next_warp;
    if (trades) trade_with_other_warp(sums, lane);
    with_activation<true>(gemm_.epilogue.activation, [&](auto known) __attribute__((always_inline)) {
#pragma unroll
      for (int i = 0; i < C::kM / 4; ++i) {
        float& gate = sums[i / 2 * 4 + i % 2];
        gate = finish<FastMath>(decltype(known)::value, gate, sums[i / 2 * 4 + i % 2 + 2], kNoResidual);
      }
    });
    const int quad = lane / 4, odd = (trades ? warp_ : quad) % 2, first_row = lane % 4 * 2 + odd;
    const int rows = opaque(work_.rows - first_row);
    char* const target = address_in(gemm_.d, first_row, trades ? 2 * quad - odd * kWarpCols / 2 : quad - odd);
    const uint32_t row_bytes = opaque(2 * gemm_.d.row_stride);
    const uint32_t order = opaque(trades ? 0x3210 : odd ? 0x3276 : 0x5410);
    const bool is_half = gemm_.d.type == FP8MM_FLOAT16;
#pragma unroll
    for (int row = 0; row < C::kM; row += 8) {
      const float* two = &sums[row / 2];
      const uint32_t word = is_half ? pack<Half>(two[0], two[1]) : pack<BFloat16>(two[0], two[1]);
      sm90::store_if(row < rows, reinterpret_cast<float*>(target + uint64_t{row_bytes} * row),
                     from_bits(__byte_perm(word, shuffle(word, lane ^ 4), order)));
    }
  }

  __device__ __forceinline__ void write_any(const typename C::Sums& sums) const {
    const Matrix &d = gemm_.d, &residual = gemm_.epilogue.residual;
    const int shift = __ffs(kRowPackets) - 1 - plan_.gated;  // A row has 1 << shift packets.
    const int rows_at_once = min(kWarpThreads >> shift, kChunkRows);
    const int col = (lane_index() & ((1 << shift) - 1)) * kPacket, count = cols_left() - col;
    const bool whole = plan_.whole_packets && count >= kPacket;
    int row = lane_index() >> shift;
    const int rows = count > 0 && row < kChunkRows ? work_.rows : 0;
    char* target = address_in(d, row, col);
    const char* source = address_in(residual, row, col);
    // Whole packets of the residual are loaded a step ahead.
    uint4 ahead = {};
    const auto load_ahead = [&](int next) {
      if (whole && residual.type && next < rows) ahead = *reinterpret_cast<const uint4*>(source);
      source += rows_at_once * 2 * residual.row_stride;
    };
    load_ahead(row);
    Places places;
    find_places(places);
#pragma unroll 1
    for (int first = 0; first < work_.rows; first += rows_at_once, row += rows_at_once) {
      if (first % kChunkRows == 0) {
        meet_other_warp();
        find_and_put_chunk<0, C::kM>(sums, places, first);
        meet_other_warp();
      }
      if (row >= rows) continue;
      Packet residuals;
#pragma unroll
      for (float& each : residuals.at) each = kNoResidual;
      if (residual.type && __builtin_expect(whole, true)) {
        const uint32_t words[] = {ahead.x, ahead.y, ahead.z, ahead.w};
        residuals = residual.type == FP8MM_BFLOAT16 ? unpack<BFloat16>(words) : unpack<Half>(words);
        load_ahead(row + rows_at_once);
      } else if (residual.type) {
        residuals = RawPacket<AnyFloat>::load<false>(matrix_at(residual, work_.a_matrix),
                                                     work_.first_row + row, first_col() + col, count)
                        .widened(residual.type);
      }
      const Packet values = finish_packet(row % kChunkRows, col, residuals);
      if (__builtin_expect(whole, true)) {
        *reinterpret_cast<uint4*>(target) = round_to_16_bits(values);
        target += rows_at_once * 2 * d.row_stride;
      } else {
        store_packet(matrix_at(d, work_.a_matrix), values, work_.first_row + row, first_col() + col, count);
      }
    }
  }

  __device__ Packet finish_packet(int row, int col, const Packet& residuals) const {
    constexpr int kChunk = kChunkRows * kChunkPitch, kHalf = kWarpCols / 2;
    // The warp of the ups takes the second half of the gates' chunk.
    const float* first =
        chunk_ + row * kChunkPitch + col + (warp_ & plan_.ups_in_next_warp) * (kHalf - kChunk);
    Packet values = take_packet(first), ups = values;
    const auto finish_all = [&](auto known) {
#pragma unroll
      for (int i = 0; i < kPacket; ++i)
        values.at[i] = finish<FastMath>(decltype(known)::value, values.at[i], ups.at[i], residuals.at[i]);
    };
    if (plan_.gated) {
      ups = take_packet(first + (plan_.ups_in_next_warp ? kChunk : kHalf));
      with_activation<true>(gemm_.epilogue.activation, finish_all);
    } else {
      with_activation<false>(gemm_.epilogue.activation, finish_all);
    }
    return values;
  }

  const Block<C>& block_;
  const Gemm& gemm_;
  const Plan& plan_;
  const Work& work_;
  const WeightRows<C>& rows_;
  const int warp_;
  float* const chunk_;
  // These hold the raw bits, not yet converted to float.
  uint32_t b_scale_[1] = {}, bias_ = 0, a_scales_[kRowLoads] = {};
};

}  // namespace fp8mm::cuda::sm90_registers

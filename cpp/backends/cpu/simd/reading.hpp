// Turns elements of any type into the lanes that kernels multiply.
#pragma once

#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

// Calls body(read), where read(source, i) gives the vector that starts at element i, as float32.
template <class Isa, class Body>
FP8MM_INLINE void with_float_reader(fp8mm_type type, Body body) {
  using Floats = typename Isa::Floats;
  if (type == FP8MM_BFLOAT16) {
    body([](const uint8_t* source, int64_t i) { return Floats(Isa::load_shorts(source + 2 * i) << 16); });
  } else if (type == FP8MM_FLOAT16) {
    body([](const uint8_t* source, int64_t i) { return Isa::load_halves(source + 2 * i); });
  } else {
    body([](const uint8_t* source, int64_t i) { return load<Floats>(source + 4 * i); });
  }
}

// Calls body(step), where step(row, k, lanes) stores kStep elements of a row as the instruction set's decoder
// would store them.
template <class Isa, class Body>
FP8MM_INLINE void with_reader_of_a(const InputRows& a, Body body) {
  const Codes rows = a.rows;
  if (!(kFloatTypes >> rows.type & 1)) {
    return with_decoder<Isa>(rows.type, [&](auto decoder) {
      body([&](int row, int k, float* lanes) {
        prefetch_next(rows, row, k);
        decode_step<Isa>(decoder, rows.data + row * rows.stride + k, lanes);
      });
    });
  }
  const int bytes = rows.type == FP8MM_FLOAT32 ? 4 : 2;
  with_float_reader<Isa>(rows.type, [&](auto read) {
    body([&](int row, int k, float* lanes) {
      for (int line = 0; line < bytes; ++line) prefetch_next(rows, row, k * bytes + line * kCacheLine);
      const float gain = a.gains[row];
      typename Isa::Floats values[kStep / Isa::kLanes];
      FP8MM_UNROLL
      for (int v = 0; v < kStep / Isa::kLanes; ++v) {
        values[v] = read(rows.data + row * rows.stride, k + v * Isa::kLanes) * gain;
        if constexpr (Isa::kCodesPerLane == 1) store(lanes + v * Isa::kLanes, values[v]);
      }
      if constexpr (Isa::kCodesPerLane == 2) Isa::store_part(values, a.part, lanes);
    });
  });
}

}  // namespace
}  // namespace fp8mm::cpu

// The compiler's vector types, in which the headers of this folder write each micro-kernel once. An
// instruction set derives a struct from Vectors<lanes> and adds what the compiler can't express or does
// badly:
//
//   multiply_add            fused, where that is no slower
//   load_shorts, store_shorts, load_halves, store_halves     from and to uint16 and float16
//   saturate_to_bytes       four vectors of int32 to one of int8
//   Decoder<type>           turns kVectors vectors' worth of codes into their values over kGain
//
// The unnamed namespaces give every file its own copy, compiled with its own flags.
#pragma once

#include <cstdint>
#include <utility>

#include "backends/cpu/micro_kernels.hpp"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define FP8MM_UNROLL _Pragma("GCC unroll 32")

namespace fp8mm::cpu {
namespace {

template <int kCount>
struct Vectors {
  static constexpr int kLanes = kCount;
  static constexpr int kCodesPerLane = 1;
  typedef float Floats __attribute__((vector_size(4 * kCount)));
  typedef int32_t Ints __attribute__((vector_size(4 * kCount)));
  typedef uint32_t Bits __attribute__((vector_size(4 * kCount)));
  typedef int8_t Bytes __attribute__((vector_size(4 * kCount)));
};

template <class Vector>
FP8MM_INLINE Vector load(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
FP8MM_INLINE void store(void* target, Vector vector) {
  __builtin_memcpy(target, &vector, sizeof vector);
}

// Puts `value` in every lane. Subtracting zero, unlike adding it, changes no value, so the compiler drops it.
template <class Vector, class Scalar>
FP8MM_INLINE Vector splat(Scalar value) {
  return value - Vector{};
}

template <class Vector>
constexpr int kLanesOf = sizeof(Vector) / sizeof(Vector{}[0]);

template <class Pattern, class Vector, int... kLane>
FP8MM_INLINE Vector shuffle(Vector x, Vector y, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(x, y, Pattern::source(kLane, sizeof...(kLane))...);
#else
  return __builtin_shuffle(x, y, decltype(x == y){Pattern::source(kLane, sizeof...(kLane))...});
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of x followed by y.
template <class Pattern, class Vector>
FP8MM_INLINE Vector shuffle(Vector x, Vector y) {
  return shuffle<Pattern>(x, y, std::make_integer_sequence<int, kLanesOf<Vector>>{});
}

// Interleaves the first or the second halves of x and y, separately in each group of kGroup lanes.
template <int kGroup, int kHalf>
struct Zip {
  static constexpr int source(int lane, int lanes) {
    return lane % 2 * lanes + lane / kGroup * kGroup + kHalf * kGroup / 2 + lane % kGroup / 2;
  }
};

// Alternates the even or the odd groups of kGroup lanes of x and y.
template <int kGroup, int kOdd>
struct Alternate {
  static constexpr int source(int lane, int lanes) {
    return lane / kGroup % 2 * (lanes - kGroup) + lane + kOdd * kGroup;
  }
};

// x86 packs each 16 bytes on their own. After two rounds of that, this puts the 32-bit lanes back in order.
struct AfterPacking {
  static constexpr int source(int lane, int lanes) { return lane % (lanes / 4) * 4 + lane / (lanes / 4); }
};

template <int kGroup, class Vector, int kRows>
FP8MM_INLINE void exchange_groups(Vector (&rows)[kRows]) {
  if constexpr (kGroup < kRows) {
    FP8MM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (row & kGroup) continue;
      const Vector x = rows[row], y = rows[row | kGroup];
      rows[row] = shuffle<Alternate<kGroup, 0>>(x, y);
      rows[row | kGroup] = shuffle<Alternate<kGroup, 1>>(x, y);
    }
    exchange_groups<2 * kGroup>(rows);
  }
}

// Transposes the 16-byte-wide squares first, because every instruction set shuffles cheaply inside those.
template <class Vector, int kRows>
FP8MM_INLINE void transpose(Vector (&rows)[kRows]) {
  static_assert(kRows == kLanesOf<Vector>);
  constexpr int kGroup = kRows * 16 / sizeof(Vector);
  FP8MM_UNROLL
  for (int width = 1; width < kGroup; width *= 2) {
    Vector zipped[kRows];
    FP8MM_UNROLL
    for (int row = 0; row < kRows; row += 2) {
      const int first = row / kGroup * kGroup + row % kGroup / 2;
      zipped[row] = shuffle<Zip<kGroup, 0>>(rows[first], rows[first + kGroup / 2]);
      zipped[row + 1] = shuffle<Zip<kGroup, 1>>(rows[first], rows[first + kGroup / 2]);
    }
    FP8MM_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = zipped[row];
  }
  exchange_groups<kGroup>(rows);
}

// Combines all the lanes, in a tree.
template <class Vector, class Combine, int kGroup = kLanesOf<Vector>>
FP8MM_INLINE auto fold(Vector x, Combine combine) {
  if constexpr (kGroup == 1) {
    return x[0];
  } else {
    return fold<Vector, Combine, kGroup / 2>(combine(x, shuffle<Alternate<kGroup / 2, 1>>(x, x)), combine);
  }
}

// Adds up the lanes of each vector, two vectors to an instruction. The order of each sum doesn't depend on
// kCount. nth_sum finds the results.
template <class Vector, int kCount, int kGroup = kLanesOf<Vector> / 2>
FP8MM_INLINE void sum_each(const Vector (&x)[kCount], Vector* sums) {
  Vector merged[(kCount + 1) / 2];
  FP8MM_UNROLL
  for (int i = 0; i < kCount; i += 2) {
    const Vector next = x[i + 1 < kCount ? i + 1 : i];
    merged[i / 2] = shuffle<Alternate<kGroup, 0>>(x[i], next) + shuffle<Alternate<kGroup, 1>>(x[i], next);
    if constexpr (kGroup == 1) sums[i / 2] = merged[i / 2];
  }
  if constexpr (kGroup > 1) sum_each<Vector, (kCount + 1) / 2, kGroup / 2>(merged, sums);
}

// Vector i's result among those of sum_each.
template <class Vector>
FP8MM_INLINE float nth_sum(const Vector* sums, int i) {
  constexpr int kLanes = kLanesOf<Vector>;
  int lane = 0;
  FP8MM_UNROLL
  for (int bit = 1; bit < kLanes; bit *= 2) lane = 2 * lane + (i / bit & 1);
  return sums[i / kLanes][lane];
}

// Calls body(decoder) with the instruction set's decoder for the format.
template <class Isa, class Body>
FP8MM_INLINE void with_decoder(fp8mm_type type, Body body) {
  switch (type) {
    case FP8MM_E4M3:
      return body(typename Isa::template Decoder<FP8MM_E4M3>{});
    case FP8MM_E5M2:
      return body(typename Isa::template Decoder<FP8MM_E5M2>{});
    case FP8MM_E4M3FNUZ:
      return body(typename Isa::template Decoder<FP8MM_E4M3FNUZ>{});
    default:
      return body(typename Isa::template Decoder<FP8MM_E5M2FNUZ>{});
  }
}

// Stores the values of kStep codes.
template <class Isa, class Decoder>
FP8MM_INLINE void decode_step(const Decoder& decoder, const uint8_t* codes, float* values) {
  FP8MM_UNROLL
  for (int lane = 0; lane < kStep / Isa::kCodesPerLane; lane += Decoder::kVectors * Isa::kLanes) {
    typename Isa::Floats decoded[Decoder::kVectors];
    decoder(codes + lane * Isa::kCodesPerLane, decoded);
    FP8MM_UNROLL
    for (int v = 0; v < Decoder::kVectors; ++v) {
      if constexpr (Decoder::kGain != 1) decoded[v] *= Decoder::kGain;
      store(values + lane + v * Isa::kLanes, decoded[v]);
    }
  }
}

// Prefetches into L2 only: rows a power of two apart would evict each other from L1. A prefetch never faults.
FP8MM_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}
FP8MM_INLINE void prefetch_next(const Codes& codes, int row, int64_t k) {
  prefetch(codes.next + row * codes.stride + k);
}

}  // namespace
}  // namespace fp8mm::cpu

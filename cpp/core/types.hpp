// The one table of element types, for the core, the back ends and the bindings.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

#include "fp8mm.h"

#if defined(__CUDACC__)
#define FP8MM_HOST_DEVICE __host__ __device__
#elif defined(__HIP__)
#define FP8MM_HOST_DEVICE __attribute__((host, device))
#else
#define FP8MM_HOST_DEVICE
#endif

// Marks the functions that the CPU's micro-kernels call. backends/cpu/micro_kernels.hpp says why.
#define FP8MM_INLINE inline __attribute__((always_inline))

namespace fp8mm {

enum class TypeClass { kNone, kFp8, kFloat, kExponent, kByte, kInteger };

struct TypeInfo {
  std::string_view name;   // In messages and the tuning file.
  std::string_view dtype;  // In numpy, JAX and torch.
  int bytes;
  TypeClass type_class;
};

// Indexed by fp8mm_type, in which 0 is no type.
inline constexpr TypeInfo kTypes[] = {{"", "", 1, TypeClass::kNone},
                                      {"e4m3", "float8_e4m3fn", 1, TypeClass::kFp8},
                                      {"e5m2", "float8_e5m2", 1, TypeClass::kFp8},
                                      {"e4m3fnuz", "float8_e4m3fnuz", 1, TypeClass::kFp8},
                                      {"e5m2fnuz", "float8_e5m2fnuz", 1, TypeClass::kFp8},
                                      {"bfloat16", "bfloat16", 2, TypeClass::kFloat},
                                      {"float16", "float16", 2, TypeClass::kFloat},
                                      {"float32", "float32", 4, TypeClass::kFloat},
                                      {"uint8", "uint8", 1, TypeClass::kByte},
                                      {"int32", "int32", 4, TypeClass::kInteger},
                                      {"int64", "int64", 8, TypeClass::kInteger},
                                      {"float64", "float64", 8, TypeClass::kFloat},
                                      {"e8m0", "float8_e8m0fnu", 1, TypeClass::kExponent}};
inline constexpr int kTypeCount = std::size(kTypes);

// Bit t stands for type t. Device code can't index the table, so it uses these, and the packed sizes below.
using TypeSet = uint32_t;

consteval TypeSet types_of(TypeClass type_class) {
  TypeSet set = 0;
  for (int type = 0; type < kTypeCount; ++type) set |= TypeSet{kTypes[type].type_class == type_class} << type;
  return set;
}

inline constexpr TypeSet kFp8Types = types_of(TypeClass::kFp8);
inline constexpr TypeSet kFloatTypes = types_of(TypeClass::kFloat);
inline constexpr TypeSet kScaleTypes = kFloatTypes | types_of(TypeClass::kExponent);
inline constexpr TypeSet kIntegerTypes = types_of(TypeClass::kInteger);

// `type` may be any number, also one that is not a valid type.
FP8MM_HOST_DEVICE constexpr bool is_among(fp8mm_type type, TypeSet set) {
  return static_cast<uint32_t>(type) < kTypeCount && (set >> type & 1);
}
FP8MM_HOST_DEVICE constexpr bool is_fp8(fp8mm_type type) { return is_among(type, kFp8Types); }
FP8MM_HOST_DEVICE constexpr bool is_float(fp8mm_type type) { return is_among(type, kFloatTypes); }

// Two bits for each type: the logarithm of its size.
consteval uint32_t packed_sizes() {
  uint32_t packed = 0;
  for (int type = 0; type < kTypeCount; ++type) packed |= __builtin_ctz(kTypes[type].bytes) << 2 * type;
  return packed;
}
inline constexpr uint32_t kPackedSizes = packed_sizes();

FP8MM_HOST_DEVICE constexpr int bytes_of(fp8mm_type type) { return 1 << (kPackedSizes >> 2 * type & 3); }

}  // namespace fp8mm

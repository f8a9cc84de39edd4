// The structs that start with struct_size, from callers built against an older or a newer header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "core/errors.hpp"

namespace fp8mm {

// The name of each struct and its size when first released. Fields added later must not change these.
struct Release {
  const char* name;
  size_t size;
};

#define FP8MM_FIRST_RELEASE(Struct, last_field)                                  \
  constexpr Release first_release(const Struct*) {                               \
    return {#Struct, offsetof(Struct, last_field) + sizeof(Struct::last_field)}; \
  }
FP8MM_FIRST_RELEASE(fp8mm_device_info, kernel_count)
FP8MM_FIRST_RELEASE(fp8mm_kernel_info, needs_fast_accum)
FP8MM_FIRST_RELEASE(fp8mm_gemm_args, scratch_bytes)
FP8MM_FIRST_RELEASE(fp8mm_quantize_args, amax_limit)
FP8MM_FIRST_RELEASE(fp8mm_sparsify_args, reserved)
FP8MM_FIRST_RELEASE(fp8mm_dequantize_args, x)
FP8MM_FIRST_RELEASE(fp8mm_linear_args, group_sizes)
FP8MM_FIRST_RELEASE(fp8mm_feed_forward_args, expert_weights)
FP8MM_FIRST_RELEASE(fp8mm_thread_pool, reserved)
#undef FP8MM_FIRST_RELEASE

// No struct will grow this large. A greater struct_size was never set, so reading that far would be unsafe.
inline constexpr size_t kMaxStructSize = 4096;

template <class Struct>
size_t checked_size(const char* name, const Struct* given) {
  const Release first = first_release(given);
  if (!given) fail_invalid(name, " is NULL; pass the address of an ", first.name);
  if (given->struct_size < first.size || given->struct_size > kMaxStructSize) {
    fail_invalid(name, "->struct_size is ", given->struct_size, "; set it to sizeof(", first.name,
                 "), which is ", sizeof(Struct));
  }
  return given->struct_size;
}

// Fields that an older caller lacks read as zero, which is their default.
template <class Struct>
Struct read_args(const Struct* given, const char* name = "args") {
  const size_t size = checked_size(name, given);
  if (size == sizeof(Struct)) [[likely]] {
    return *given;
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t offset = sizeof(Struct); offset < size; ++offset) {
    if (bytes[offset] != 0) {
      fail_unsupported(name, " sets byte ", offset, " of its struct_size of ", size, ", but fp8mm ",
                       FP8MM_VERSION, " knows only ", sizeof(Struct), " bytes of ", first_release(given).name,
                       "; leave newer options zero, or upgrade the library");
    }
  }
  Struct args{};
  std::memcpy(&args, given, std::min(size, sizeof args));
  return args;
}

// Fills the caller's struct. If it is from a newer header, the fields that this library lacks become zero.
template <class Struct>
void write_info(Struct* given, Struct info) {
  const size_t size = info.struct_size = checked_size("info", given);
  std::memset(given, 0, size);
  std::memcpy(given, &info, std::min(size, sizeof info));
}

}  // namespace fp8mm

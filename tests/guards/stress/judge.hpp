// What the hostile calls share: the last steps before a call, and the verdict on its status.
#pragma once

#include <cstring>

#include "draw.hpp"
#include "functions.hpp"

inline constexpr double kMostWork = 1 << 22;

inline long passed, refused;

inline void judge(const Draw& draw, fp8mm_status status, bool must_fail) {
  ++(status == FP8MM_OK ? passed : refused);
  if (status == FP8MM_OK) return CHECK(!must_fail, "a wrong call passed");
  CHECK(status == FP8MM_INVALID_ARGUMENT || status == FP8MM_UNSUPPORTED, "the status is wrong");
  CHECK(draw.may_fail || draw.must_fail, "a valid call was refused");
  CHECK(*fp8mm_last_error(), "a refusal has no message");
  CHECK(draw.is_untouched(), "a refused call wrote something");
}

// A copy in a block of just its struct_size. `oldest` is the size in the first release, and `in_use` leaves
// out only fields that are zero.
template <class Struct>
Struct* sized(Draw& draw, Struct value, size_t oldest, size_t in_use, bool is_input = true) {
  if (draw.wrong()) return nullptr;
  size_t size = draw.random.pick({sizeof value, in_use, sizeof value + draw.random.between(1, 64)});
  value.struct_size = size;
  if (draw.wrong()) value.struct_size = size = draw.random.between(sizeof size, oldest - 1);
  if (draw.wrong()) value.struct_size = draw.random.pick<size_t>({0, 1, 1ul << 32 | size, SIZE_MAX});
  std::vector<uint8_t> bytes(size);
  std::memcpy(bytes.data(), &value, std::min(size, sizeof value));
  if (is_input && size > sizeof value && draw.wrong()) bytes.back() = 1;
  return reinterpret_cast<Struct*>(draw.keep(std::move(bytes)));
}

template <class T>
T* result(Draw& draw) {
  return draw.wrong() ? nullptr : reinterpret_cast<T*>(draw.block(sizeof(T)));
}

// Spoils one array. A query takes null pointers and overlaps, so this returns whether a launch must fail.
inline bool spoil(Draw& draw, std::initializer_list<fp8mm_matrix*> arrays, bool all_have_elements) {
  if (!draw.hostile()) return false;
  fp8mm_matrix& array = *draw.random.pick(arrays);
  if (draw.random.one_in(2)) {
    array.type = draw.random.pick<fp8mm_type>({0, FP8MM_UINT8, FP8MM_INT32});
    return draw.must_fail = true;
  }
  array.data = nullptr;
  return all_have_elements;
}

inline const char* draw_kernel(Draw& draw) {
  if (draw.wrong()) return draw.random.pick({"", "/", "%n%s", "portable_packed/", "\xFF\xFE"});
  if (draw.random.one_in(2)) return nullptr;
  fp8mm_device_info device{.struct_size = sizeof device};
  fp8mm_kernel_info kernel{.struct_size = sizeof kernel};
  CHECK(fp8mm_get_device_info({}, &device) == FP8MM_OK &&
            fp8mm_get_kernel_info({}, draw.random.between(0, device.kernel_count - 1), &kernel) == FP8MM_OK,
        "the CPU has no kernels");
  draw.may_fail = true;
  return kernel.name;
}

// Asks both queries, and makes the call if it must fail or is `affordable`.
template <class Args>
void judge_product(Draw& draw, Functions<Args> functions, const Args* given, bool launch_must_fail,
                   bool affordable) {
  const bool must_fail = draw.must_fail;
  size_t* bytes = result<size_t>(draw);
  judge(draw, functions.scratch_bytes(given, bytes), must_fail || !bytes);
  const char** text = result<const char*>(draw);
  draw.remember();
  judge(draw, functions.explain(given, text), must_fail || !text);
  draw.remember();
  if ((affordable && !draw.too_large) || must_fail || launch_must_fail)
    judge(draw, functions.launch(given), must_fail || launch_must_fail);
}

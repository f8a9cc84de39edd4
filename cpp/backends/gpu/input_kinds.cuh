// Kernels that are compiled for each type of x, and each kind of input.
#pragma once

#include <array>

#include "backends/gpu/input.cuh"
#include "backends/gpu/runtime.hpp"

namespace fp8mm::gpu {

template <Input Kind>
using Known = std::integral_constant<Input, Kind>;

// For kernels that never meet a norm.
constexpr Input without_norm(Input kind) { return kind == Input::kNormed ? Input::kPlain : kind; }

// Calls `body` with a value of x's C++ type, and the kind as a Known.
template <class Body>
auto with_input_kind(fp8mm_type type, Input kind, Body body) {
  return with_float_type(type, [&](auto value) {
    if (kind == Input::kNormed) return body(value, Known<Input::kNormed>());
    return kind == Input::kGated ? body(value, Known<Input::kGated>()) : body(value, Known<Input::kPlain>());
  });
}

// Loads the kernels that kernels(type) lists, for each float type.
template <class Kernels>
Status load_for_float_types(Kernels kernels) {
  for (fp8mm_type type : {FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32}) {
    for (const void* function : kernels(type)) {
      if (Status status = load(function); !status.ok()) return status;
    }
  }
  return {};
}

// Loads the kernels that kernels(type, kind) lists, for each float type and kind of input.
template <class Kernels>
Status load_for_all_inputs(Kernels kernels) {
  Status status;
  for (Input kind : {Input::kPlain, Input::kGated, Input::kNormed}) {
    if (status.ok()) status = load_for_float_types([&](fp8mm_type type) { return kernels(type, kind); });
  }
  return status;
}

}  // namespace fp8mm::gpu

#pragma once

#include <cuda.h>

#include <type_traits>

namespace idle {

// Applies the rules that cuda.h states for cuTensorMapEncodeTiled, and writes an empty map.
std::remove_pointer_t<decltype(&cuTensorMapEncodeTiled)> encode_tensor_map;

}  // namespace idle

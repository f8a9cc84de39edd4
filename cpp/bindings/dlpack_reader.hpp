// Reads DLPack's structs. The array's name must be set already, for the errors.
#pragma once

#include <dlpack/dlpack.h>

#include "bindings/array.hpp"

namespace fp8mm::bindings {

void read_tensor(const DLTensor& tensor, Array& array);
void read_tensor(const DLManagedTensorVersioned& tensor, Array& array);
void set_rank(Array& array, int64_t rank);

}  // namespace fp8mm::bindings

// The device that a program calls, and its memory. Linking one of the place_*.cpp files picks it.
#pragma once

#include <fp8mm.h>

namespace place {

extern const fp8mm_device kDevice;

void* allocate(size_t bytes);  // Aligned to 256 bytes, of which `bytes` is a multiple.
void release(void* memory);
int64_t device_bytes_in_use();  // Only CUDA tells; elsewhere this is 0.

void* create_stream();
void destroy_stream(void* stream);
void fill(void* memory, int byte, size_t bytes, void* stream);
void copy_and_wait(void* to, const void* from, size_t bytes, void* stream);

}  // namespace place

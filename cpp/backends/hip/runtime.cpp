#include "backends/hip/runtime.hpp"

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <cstdlib>

namespace fp8mm::hip {
namespace {

// The functions below are alike in ROCm 7 and 6. Torch's wheels call their copy libamdhip64.so.
constexpr const char* kLibraries[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"};

struct Runtime {
  void* library = nullptr;
  std::string failures;
};

// A runtime that the process already uses comes first, then the linker's search path, then ROCm's folder.
Runtime find_runtime() {
  for (const char* name : kLibraries) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return {library, {}};
  }
  const char* rocm = secure_getenv("ROCM_PATH");
  std::string failures;
  for (const std::string& folder :
       {std::string(), std::string(rocm && *rocm ? rocm : "/opt/rocm") + "/lib/"}) {
    for (const char* name : kLibraries) {
      const std::string path = folder + name;
      if (void* library = dlopen(path.c_str(), RTLD_NOW)) return {library, {}};
      // A missing runtime needs no mention, but any other failure does, such as a missing library that it
      // needs.
      const std::string failure = dlerror();
      if (!failure.starts_with(path + ": cannot open")) failures += " (" + failure + ")";
    }
  }
  return {nullptr, failures};
}

const Runtime& runtime() {
  // This is never destroyed, because kernels are unregistered while the process exits.
  static const auto* found = new Runtime(find_runtime());
  return *found;
}

// Calls `function`, or returns `absent` if it is null. That happens because kernels are registered when the
// plug-in is loaded, even if there is no runtime.
template <class Result, class... Arguments>
Result forward_to(void* function, Result absent, Arguments... arguments) {
  return function ? reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...) : absent;
}

void* find(const char* name) { return runtime().library ? dlsym(runtime().library, name) : nullptr; }

}  // namespace

Status open_runtime() {
  if (runtime().library) return {};
  return {FP8MM_UNSUPPORTED,
          "there is no HIP runtime, libamdhip64.so.6 or .7" + runtime().failures +
              "; install ROCm and set ROCM_PATH, or first load a framework that brings it"};
}

}  // namespace fp8mm::hip

// Calls the runtime's function that has the name of the enclosing one.
#define FP8MM_FORWARD(absent, ...)                          \
  static void* const function = fp8mm::hip::find(__func__); \
  return fp8mm::hip::forward_to(function, absent __VA_OPT__(, ) __VA_ARGS__)

constexpr hipError_t kAbsent = hipErrorSharedObjectSymbolNotFound;

extern "C" {

hipError_t hipGetDeviceCount(int* count) { FP8MM_FORWARD(kAbsent, count); }
hipError_t hipGetDevice(int* index) { FP8MM_FORWARD(kAbsent, index); }
hipError_t hipSetDevice(int index) { FP8MM_FORWARD(kAbsent, index); }
hipError_t hipGetLastError() { FP8MM_FORWARD(kAbsent); }
const char* hipGetErrorString(hipError_t error) { FP8MM_FORWARD("the runtime lacks a function", error); }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index) {
  FP8MM_FORWARD(kAbsent, properties, index);
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel) {
  FP8MM_FORWARD(kAbsent, attributes, kernel);
}

hipError_t hipMemsetAsync(void* target, int value, size_t bytes, hipStream_t stream) {
  FP8MM_FORWARD(kAbsent, target, value, bytes, stream);
}

hipError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                           hipStream_t stream) {
  FP8MM_FORWARD(kAbsent, kernel, grid, block, arguments, shared_bytes, stream);
}

// The functions below are called by code that the compiler generates.

hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, hipStream_t* stream) {
  FP8MM_FORWARD(kAbsent, grid, block, shared_bytes, stream);
}

void* __hipRegisterFatBinary(const void* binary) { FP8MM_FORWARD(static_cast<void*>(nullptr), binary); }

void __hipUnregisterFatBinary(void* module) {
  if (void* function = fp8mm::hip::find(__func__)) reinterpret_cast<void (*)(void*)>(function)(module);
}

void __hipRegisterFunction(void* module, const void* kernel, char* symbol, const char* name, unsigned limit,
                           void* thread, void* block, void* block_size, void* grid_size, int* wave_size) {
  if (void* function = fp8mm::hip::find(__func__)) {
    reinterpret_cast<decltype(&__hipRegisterFunction)>(function)(module, kernel, symbol, name, limit, thread,
                                                                 block, block_size, grid_size, wave_size);
  }
}

}  // extern "C"

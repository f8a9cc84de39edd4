// The static library's stand-in for plugin.cpp. Plug-ins are found beside libfp8mm.so, and a program that
// holds the library itself has no such place.
#include "core/errors.hpp"
#include "core/names.hpp"
#include "core/plugin.hpp"

namespace fp8mm {

const Backend& open_plugin(fp8mm_backend backend) {
  fail_unsupported("the device is ", kBackendNames[backend],
                   ", but the static library has only the CPU back end; link libfp8mm.so instead");
}

}  // namespace fp8mm

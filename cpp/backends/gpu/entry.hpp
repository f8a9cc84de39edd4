// The body of each plug-in's fp8mm_plugin().
#pragma once

#include <cstring>

#include "core/backend.hpp"

namespace fp8mm::gpu {

template <class PluginBackend>
const Backend* backend_for(const char* version) {
  if (std::strcmp(version, FP8MM_VERSION) != 0) return nullptr;
  // The back end is never destroyed, because other threads may still call while the process exits.
  static const auto* backend = new PluginBackend;
  return backend;
}

}  // namespace fp8mm::gpu

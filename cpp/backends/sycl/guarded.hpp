// SYCL reports by exceptions, which must not cross from the plug-in into the core.
#pragma once

#include <sycl/sycl.hpp>

#include "core/errors.hpp"

namespace fp8mm::intel {

// `doing` completes "SYCL failed while ...".
template <class Body>
Status guarded(const char* doing, Body body) {
  try {
    body();
    return {};
  } catch (Status& status) {
    return std::move(status);
  } catch (const std::bad_alloc&) {
    return {FP8MM_OUT_OF_MEMORY, "out of memory"};  // The text is short enough to need no allocation.
  } catch (const std::exception& error) {
    return {FP8MM_DEVICE_ERROR, concat("SYCL failed while ", doing, ": ", error.what())};
  }
}

}  // namespace fp8mm::intel

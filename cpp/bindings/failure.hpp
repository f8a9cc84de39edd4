// How an operation fails. Each entry point turns this into its framework's kind of error.
#pragma once

#include <sstream>
#include <string>

#include "fp8mm.h"

namespace fp8mm::bindings {

struct Failure {
  fp8mm_status status;
  std::string message;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fp8mm_status status, const Parts&... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  throw Failure{status, message.str()};
}

template <typename... Parts>
[[noreturn]] void invalid(const Parts&... parts) {
  fail(FP8MM_INVALID_ARGUMENT, parts...);
}

template <typename... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  fail(FP8MM_UNSUPPORTED, parts...);
}

inline void check(fp8mm_status status) {
  if (status != FP8MM_OK) throw Failure{status, fp8mm_last_error()};
}

}  // namespace fp8mm::bindings

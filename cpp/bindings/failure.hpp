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

// For a name that the schema lacks.
[[noreturn]] inline void refuse_unknown(std::string_view name) {
  invalid("the call has '", name, "', so it is from another version of fp8mm; trace or export it again");
}

inline void check(fp8mm_status status) {
  if (status != FP8MM_OK) throw Failure{status, fp8mm_last_error()};
}

}  // namespace fp8mm::bindings

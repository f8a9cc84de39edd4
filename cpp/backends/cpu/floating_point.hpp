// Keeps the caller's rounding, flush-to-zero and trap settings from changing a result.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace fp8mm::cpu {

// Gives its thread the default floating-point mode while it lives.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint(const DefaultFloatingPoint&) = delete;

#if defined(__x86_64__)
  // fesetenv would also load the x87 unit's state, which nothing here uses, and takes many times as long.
  DefaultFloatingPoint() { _mm_setcsr(kDefault); }
  ~DefaultFloatingPoint() { _mm_setcsr(callers_); }

 private:
  static constexpr unsigned kDefault = 0x1F80;
  const unsigned callers_ = _mm_getcsr();
#else
  DefaultFloatingPoint() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatingPoint() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
#endif
};

}  // namespace fp8mm::cpu

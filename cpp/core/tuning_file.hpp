// The file that `fp8mm tune` writes. The manual gives its format.
#pragma once

#include <compare>
#include <map>
#include <string>

#include "fp8mm.h"

namespace fp8mm {

struct TuningFile {
  struct Problem {
    int64_t m, n, k;
    fp8mm_type a_format, b_format;
    bool fast_accum;

    auto operator<=>(const Problem&) const = default;
  };

  struct Entry {
    std::string kernel;
    double microseconds;
  };

  std::string path;
  fp8mm_backend backend = FP8MM_CPU;
  std::string device_name;
  int64_t units = 0;
  std::map<Problem, Entry> entries;
};

// Fails with a message that names the file, the fault and the way out.
TuningFile read_tuning_file(const std::string& path);

}  // namespace fp8mm

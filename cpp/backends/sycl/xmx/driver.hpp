// Which of Intel's drivers can compile the XMX kernels.
#pragma once

#include <cstdio>

namespace fp8mm::intel::xmx {

// The build number of Intel's compute runtime 25.35. Older drivers, such as the long-term releases, may
// reject the kernels' two SPIR-V extensions.
inline constexpr int kOldestDriverBuild = 35096;

// The build is the third number of Level Zero's version ("1.6.35096+9") and of OpenCL's ("25.35.35096").
inline bool is_driver_too_old(const char* version) {
  int build = 0;
  return std::sscanf(version, "%*d.%*d.%d", &build) == 1 && build < kOldestDriverBuild;
}

}  // namespace fp8mm::intel::xmx

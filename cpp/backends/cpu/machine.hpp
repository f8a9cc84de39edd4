// What the operating system says about the CPU.
#pragma once

#include <cstdint>
#include <string>

namespace fp8mm::cpu {

std::string cpu_name();

// 0 if unknown.
int64_t last_level_cache_bytes();

// The CPUs in the affinity mask, or fewer if a cgroup's quota allows fewer.
int usable_cpus();

}  // namespace fp8mm::cpu

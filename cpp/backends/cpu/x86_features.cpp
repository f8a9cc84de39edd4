#include "backends/cpu/x86_features.hpp"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace fp8mm::cpu {
namespace {

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  explicit Leaf(unsigned leaf) { __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx); }
};

}  // namespace

// __builtin_cpu_supports also checks that the system saves the registers. Not every compiler's version of it
// knows F16C or AMX, so those come from cpuid.
bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (Leaf(1).ecx & bit_F16C);
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vbmi");
}

bool has_avx512_bf16() { return __builtin_cpu_supports("avx512bf16"); }

bool is_amd() { return __builtin_cpu_is("amd"); }

bool enable_amx() {
#if defined(__linux__)
  constexpr unsigned kBfloat16AndTiles = 1u << 22 | 1u << 24;
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return (Leaf(7).edx & kBfloat16AndTiles) == kBfloat16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace fp8mm::cpu

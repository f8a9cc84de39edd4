#include "backends/cpu/instruction_set.hpp"

#include "backends/cpu/x86_features.hpp"

namespace fp8mm::cpu {
namespace {

bool always() { return true; }

constexpr InstructionSet kSets[] = {
    {"portable", always, &kPortableRows},
#if defined(FP8MM_CPU_X86)
    {"avx2", has_avx2, &kAvx2Rows},
    {"avx512", has_avx512, &kAvx512Rows},
    {"amx", enable_amx, &kAvx512Rows},
#elif defined(FP8MM_CPU_ARM)
    {"neon", always, &kNeonRows},
#endif
};

}  // namespace

std::span<const InstructionSet> instruction_sets() { return kSets; }

int level_of(std::string_view name) {
  for (int level = 0; level < std::ssize(kSets); ++level) {
    if (kSets[level].name == name) return level;
  }
  return -1;
}

const RowKernels& row_kernels(const Device& device) { return *kSets[level_of(device.architecture)].rows; }

}  // namespace fp8mm::cpu

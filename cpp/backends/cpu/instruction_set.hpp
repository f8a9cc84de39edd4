// The instruction sets of this build, and which of them the CPU has.
#pragma once

#include <span>
#include <string_view>

#include "backends/cpu/micro_kernels.hpp"
#include "core/backend.hpp"

namespace fp8mm::cpu {

struct InstructionSet {
  std::string_view name;  // A value of FP8MM_CPU_ISA, and of Device::architecture.
  bool (*usable)();       // Called only if all earlier sets are usable.
  const RowKernels* rows;
};

// The sets from slowest to fastest. Each includes those before it.
std::span<const InstructionSet> instruction_sets();

// The index in instruction_sets() of this name, or -1.
int level_of(std::string_view name);

const RowKernels& row_kernels(const Device& device);

}  // namespace fp8mm::cpu

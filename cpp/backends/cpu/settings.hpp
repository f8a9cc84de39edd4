// FP8MM_NUM_THREADS and FP8MM_CPU_ISA. An empty variable counts as unset.
#pragma once

#include <string>

#include "core/backend.hpp"

namespace fp8mm::cpu {

Status choose_threads(int& threads);
Status choose_instruction_set(std::string& name);

}  // namespace fp8mm::cpu

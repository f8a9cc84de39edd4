#include "backends/cpu/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "backends/cpu/instruction_set.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace fp8mm::cpu {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

Status choose_threads(int& threads) {
  const std::string text = variable("FP8MM_NUM_THREADS");
  if (text.empty()) {
    threads = std::min(usable_cpus(), kMaxThreads);
    return {};
  }
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
  if (error == std::errc{} && end == text.data() + text.size() && threads >= 1 && threads <= kMaxThreads)
    return {};
  return {FP8MM_INVALID_ARGUMENT,
          "FP8MM_NUM_THREADS is \"" + text + "\"; set it to a whole number from 1 to " +
              std::to_string(kMaxThreads) + ", or unset it to use the available CPUs"};
}

Status choose_instruction_set(std::string& name) {
  const auto sets = instruction_sets();
  const std::string text = variable("FP8MM_CPU_ISA");
  const int cap = text.empty() ? static_cast<int>(sets.size()) - 1 : level_of(text);
  if (cap < 0) {
    std::string names;
    for (const InstructionSet& set : sets) names.append(names.empty() ? "" : ", ").append(set.name);
    return {FP8MM_INVALID_ARGUMENT, "FP8MM_CPU_ISA is \"" + text +
                                        "\"; on this architecture set it to one of " + names +
                                        ", or unset it to use the best that the CPU has"};
  }
  int level = 0;
  while (level < cap && sets[level + 1].usable()) ++level;
  name = sets[level].name;
  return {};
}

}  // namespace fp8mm::cpu

// A product's kernel: the forced one, the tuning file's or the cost model's.
#pragma once

#include "core/choice.hpp"
#include "core/devices.hpp"

namespace fp8mm {

struct Decision {
  Gemm gemm;
  Variant forced;
  std::optional<Choice> choice = {};  // Absent if every kernel refuses, or the product is empty.

  bool accepted() const { return choice && choice->accepted(); }
};

// Looks up the name in a call's `kernel` field. Without a name, the result's kernel is null.
Variant forced_variant(const Target& target, std::optional<std::string_view> name);

// Chooses the kernel for a product, which must not be empty.
Decision decide(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes);

// Throws the reason why a decision with unlimited scratch wasn't accepted.
[[noreturn]] void refuse(const Target& target, const Decision& decision);

}  // namespace fp8mm

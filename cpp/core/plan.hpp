// A call, prepared: its stages in order, and the scratch that they share.
//
//     arguments -> validate() -> problem -> add_stages() -> plan -> run() with each call's pointers
#pragma once

#include <variant>

#include "core/decision.hpp"
#include "core/validate.hpp"

namespace fp8mm {

struct ProductStage {
  Product product;
  Choice choice;
  std::unique_ptr<Launcher> launcher;  // May be null.
};

using Stage = std::variant<PassStage, ProductStage>;

struct Plan {
  Operands operands;
  const Target* target = nullptr;
  std::vector<Stage> stages = {};
  std::vector<Decision> decisions = {};  // For `explain`.
  size_t scratch_end = 0;

  size_t scratch_bytes() const { return with_alignment(scratch_end); }
  void run(const Addresses& addresses, void* stream) const;

  // Adds the stages of an accepted or empty product. The product's temporary arrays go after those in
  // `scratch`. `last_before` is a pass to run just before its kernel.
  void add_product(const Decision& decision, Scratch scratch, std::optional<PassStage> last_before = {});
};

// These two return false if every possible plan needs more than `scratch_bytes`. `kernel` may be null.
bool add_stages(Plan& plan, const Linear& linear, const char* kernel, size_t scratch_bytes);
bool add_stages(Plan& plan, const FeedForward& block, const char* kernel, size_t scratch_bytes);

}  // namespace fp8mm

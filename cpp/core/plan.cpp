#include "core/plan.hpp"

#include "core/errors.hpp"

namespace fp8mm {
namespace {

template <class Problem>
void resolve(Problem& problem, const Addresses& addresses, int64_t matrix = 0) {
  problem.for_each_array([&](const char*, Matrix& array) {
    const int64_t offset = matrix ? matrix * array.batch_stride * bytes_of(array.type) : 0;
    array.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(addresses.resolve(array.data)) + offset);
  });
}

void run_stage(const PassStage& stage, const Target& target, const Addresses& addresses, void* stream) {
  for (int64_t matrix = 0; matrix < stage.repeats; ++matrix) {
    Pass pass = stage.pass;
    std::visit([&](auto& job) { resolve(job, addresses, matrix); }, pass);
    require(target.backend->run(pass, target.device, stream));
  }
}

void run_stage(const ProductStage& stage, const Target& target, const Addresses& addresses, void* stream) {
  const Product& product = stage.product;
  Gemm gemm = product.gemm;
  resolve(gemm, addresses);
  gemm.scratch = addresses.resolve(gemm.scratch);
  for (int64_t slice = 0, col = product.first_col; slice < product.repeats; ++slice, col += gemm.d_cols()) {
    for (const PassStage& each : product.copies) {
      Repack copy = std::get<Repack>(each.pass);
      resolve(copy, addresses);
      skip_columns(copy, col);
      require(target.backend->run(copy, target.device, stream));
    }
    if (col > 0) skip_columns(gemm, slice == 0 ? col : gemm.d_cols());
    require(stage.launcher ? stage.launcher->launch(gemm, target.device, stream)
                           : stage.choice.kernel->launch(gemm, target.device, stage.choice.schedule, stream));
  }
}

}  // namespace

void Plan::run(const Addresses& addresses, void* stream) const {
  for (const Stage& stage : stages) {
    std::visit([&](const auto& each) { run_stage(each, *target, addresses, stream); }, stage);
  }
}

void Plan::add_product(const Decision& decision, Scratch scratch, std::optional<PassStage> last_before) {
  decisions.push_back(decision);
  if (!decision.choice) return;
  const Choice& choice = *decision.choice;
  Lowered lowered = lower(decision.gemm, *choice.kernel, choice.fused, choice.slice_rows, scratch);
  const auto add_launches = [&](Product product) {
    Scratch own = scratch;
    if (const size_t bytes =
            choice.kernel->estimate(product.gemm, target->device, choice.schedule).scratch_bytes)
      product.gemm.scratch = own.take(bytes);
    scratch_end = std::max(scratch_end, own.bytes());
    stages.emplace_back(
        ProductStage{product, choice, choice.kernel->prepare(product.gemm, target->device, choice.schedule)});
  };
  if (last_before) lowered.before.push_back(*last_before);
  for (const PassStage& stage : lowered.before) stages.emplace_back(stage);
  add_launches(lowered.product);
  if (lowered.last_slice) add_launches(*lowered.last_slice);
  for (const PassStage& stage : lowered.after) stages.emplace_back(stage);
}

bool add_stages(Plan& plan, const Linear& linear, const char* kernel, size_t scratch_bytes) {
  const Gemm& gemm = linear.gemm;
  const Variant forced = forced_variant(*plan.target, kernel ? std::optional(kernel) : std::nullopt);
  if (gemm.m == 0 || gemm.n == 0) {
    plan.add_product({gemm, forced}, {});
    return true;
  }
  const Decision decision = decide(*plan.target, gemm, forced, scratch_bytes);
  if (!decision.accepted() && scratch_bytes == kAnyScratch) refuse(*plan.target, decision);
  if (!decision.accepted()) return false;
  std::optional<PassStage> clearing;
  if (linear.zero_masked_rows) {
    clearing = over_batch(Transform{.rows = gemm.m, .cols = gemm.d_cols(), .y = gemm.d}, gemm.batch,
                          "clear the result");
  }
  plan.add_product(decision, {}, clearing);
  return true;
}

}  // namespace fp8mm

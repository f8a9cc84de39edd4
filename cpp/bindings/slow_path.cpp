#include "bindings/slow_path.hpp"

#include <array>
#include <atomic>
#include <set>

#include "bindings/failure.hpp"
#include "core/slow_path.hpp"

namespace fp8mm::bindings {
namespace {

// With fewer weights and fewer products than these, the launch is most of any kernel's time.
constexpr double kLargeWeights = 1 << 22, kManyProducts = 1 << 30;

std::atomic<bool> has_warned = false;

// Explaining is slow, so it is done once for each kind of product. Products that differ only in m are of one
// kind.
template <class Args>
bool is_new_and_large(const Args& args, const fp8mm_weight& weight, int64_t n, int64_t k,
                      const fp8mm_scale& x_scale = {}, fp8mm_type x_meta = 0) {
  const double weights = static_cast<double>(n) * k;
  if (args.device.backend == FP8MM_CPU || args.kernel || has_warned) return false;
  if (weights < kLargeWeights && weights * args.m < kManyProducts) return false;
  thread_local std::set<std::array<int64_t, 14>> seen;
  return seen
      .insert({n, k, args.device.backend, args.device.index, args.flags, args.x.type, x_meta,
               x_scale.block_rows, x_scale.block_cols, weight.values.type, weight.meta.type,
               weight.scale.block_rows, weight.scale.block_cols, weight.input_flags})
      .second;
}

template <class Layer>
void explain_and_warn(Caller& caller, const Layer& layer) {
  const char* explained;
  check(layer.explain(&explained));
  std::string_view text = explained;
  const size_t line = text.find(kSlowPathLine);
  if (line == text.npos || has_warned.exchange(true)) return;
  text = text.substr(0, line + kSlowPathLine.size());
  caller.warn("fp8mm is on a slow path." + std::string(text.substr(text.find('\n'))) +
              "\nThis is said only once; fp8mm.explain tells the same of any call.");
}

}  // namespace

void warn_of_slow_path(Caller& caller, const LinearLayer& layer) {
  const fp8mm_linear_args& args = layer.args;
  if (is_new_and_large(args, args.w, args.n, args.k, args.x_scale, args.x_meta.type))
    explain_and_warn(caller, layer);
}

void warn_of_slow_path(Caller& caller, const FeedForwardLayer& layer) {
  const fp8mm_feed_forward_args& args = layer.args;
  if (is_new_and_large(args, args.up, args.hidden, args.k) ||
      is_new_and_large(args, args.down, args.n, args.hidden))
    explain_and_warn(caller, layer);
}

}  // namespace fp8mm::bindings

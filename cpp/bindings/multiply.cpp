// gemm, the layers and explain.
#include <algorithm>

#include "bindings/failure.hpp"
#include "bindings/layer.hpp"
#include "bindings/operations.hpp"
#include "bindings/slow_path.hpp"

namespace fp8mm::bindings {
namespace {

template <class Body>
auto with_layer(Caller& caller, Operation operation, const Options& options, Body body) {
  if (operation == Operation::kFeedForward || operation == Operation::kMoe) {
    FeedForwardLayer layer(caller, operation, options);
    return body(layer);
  }
  LinearLayer layer(caller, operation, options);
  return body(layer);
}

template <class Layer>
void run_layer(Caller& caller, Layer& layer) {
  size_t scratch_bytes = 0;
  // The loop runs at least once, so that the core checks the arguments and the device of an empty batch too.
  for (int64_t run = 0; run < std::max<int64_t>(layer.run_count(), 1); ++run) {
    size_t bytes;
    layer.select_run(run);
    check(layer.scratch_bytes(&bytes));
    scratch_bytes = std::max(scratch_bytes, bytes);
  }

  warn_of_slow_path(caller, layer);

  layer.args.stream = caller.stream(layer.args.device);
  if (!caller.has(kOut)) layer.out.data = caller.result(layer.out.shape, layer.out.type);
  const size_t input_bytes = layer.joined ? layer.joined->bytes() : 0, needed = input_bytes + scratch_bytes;
  const std::span<char> memory = needed ? caller.workspace(needed) : std::span<char>();
  const auto lack_memory = [&] {
    unsupported("the call needs ", needed, " bytes to work in, but the framework of ", layer.x.name,
                " gives fp8mm no memory on ", device_name(layer.args.device),
                "; pass a Quantized x, or an out from torch or CuPy");
  };
  if (memory.size() < input_bytes) lack_memory();
  layer.args.scratch_bytes = memory.size() - input_bytes;
  layer.args.scratch = layer.args.scratch_bytes ? memory.data() + input_bytes : nullptr;
  const auto work = [&] {
    if (layer.joined) layer.joined->fill(memory.data(), layer.args.stream);
    for (int64_t run = 0; run < layer.run_count(); ++run) {
      layer.select_run(run);
      const fp8mm_status status = layer.launch();
      // The query passed, so a lack of scratch is the only remaining cause of FP8MM_UNSUPPORTED.
      if (status == FP8MM_UNSUPPORTED && memory.size() < needed) lack_memory();
      check(status);
    }
  };
  caller.run(std::cref(work));
}

}  // namespace

void multiply(Caller& caller, Operation operation, const Options& options) {
  with_layer(caller, operation, options, [&](auto& layer) { run_layer(caller, layer); });
}

std::string explain(Caller& caller, const Options& options) {
  return with_layer(caller, options.explained, options, [&](auto& layer) -> std::string {
    const char* text;
    layer.select_run(0);
    check(layer.explain(&text));
    if (layer.joined)
      return text +
             std::string("\nNo one stride spans the rows of x, so each run of them is quantised first.");
    if (layer.run_count() <= 1) return text;
    return text + ("\nNo one stride spans the rows of x and out, so this is the first of " +
                   std::to_string(layer.run_count()) + " such calls. Contiguous arrays need one.");
  });
}

}  // namespace fp8mm::bindings

// gemm, the layers and explain.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "bindings/conversions.hpp"
#include "bindings/failure.hpp"
#include "bindings/operations.hpp"
#include "bindings/product.hpp"
#include "bindings/rows.hpp"

namespace fp8mm::bindings {
namespace {

// The quantised x starts on a cache line, whatever the framework's allocator gives.
constexpr int64_t kWorkspaceAlignment = 128;

Runs runs_of(const Product& product) {
  const Runs runs({&product.a, &product.a_scale.values, &product.d}, product.walk);
  // Metadata is laid out for all the rows together.
  if (runs.count() > 1 && product.args.a_meta.type != 0) {
    unsupported("no one stride spans the rows of out, which a Sparse24 x needs; pass a contiguous out");
  }
  return runs;
}

const fp8mm_gemm_args* select_run(Product& product, const Runs& runs, int64_t run) {
  product.args.m = runs.rows();
  product.args.a = runs.matrix(product.a, run);
  if (!is_float(product.a.type)) product.args.a_scale = runs.scale(product.a_scale, run);
  product.args.d = runs.matrix(product.d, run);
  return &product.args;
}

void expect_no_overlap(const Product& product, const Runs& runs) {
  if (product.x) expect_apart(product.d, *product.x);
  if (runs.count() == 1) return;
  expect_no_self_overlap(product.d);
  for (const Array* input : {&product.a, &product.a_scale.values, &product.b, &product.b_scale.values}) {
    expect_apart(product.d, *input);
  }
  if (product.bias) expect_apart(product.d, *product.bias);
  if (product.indices) expect_apart(product.d, *product.indices);
}

// One allocation holds the quantised x, its scales, and then the kernel's scratch.
void allocate_workspace(Caller& caller, Product& product, size_t scratch_bytes) {
  const int64_t rows = product.x ? product.a.shape.rows() : 0;
  const int64_t a_bytes = rows * padded(product.args.k);
  const size_t needed = rows == 0 ? 0 : kWorkspaceAlignment + a_bytes + product.scale_bytes;
  if (needed + scratch_bytes == 0) return;
  const std::span<char> memory = caller.workspace(needed + scratch_bytes);
  if (memory.size() < needed) {
    unsupported("x is float, but its framework gives fp8mm no memory on ", device_name(product.args.device),
                " to quantise it into; pass a Quantized, or an out from torch or CuPy");
  }
  if (!memory.data()) return;
  if (needed > 0) {
    product.a.data = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % kWorkspaceAlignment;
    if (!product.fixed_scale) product.a_scale.values.data = product.a.data + a_bytes;
  }
  product.args.scratch = memory.data() + needed;
  product.args.scratch_bytes = memory.size() - needed;
}

// The core calls the arrays by their names in fp8mm.h.
void check_gemm(fp8mm_status status, const Product& product) {
  if (status == FP8MM_OK) return;
  const std::string_view message = fp8mm_last_error();
  for (const auto& [name, scale] : {std::pair{"a_scale", &product.a_scale}, {"b_scale", &product.b_scale}}) {
    if (message.starts_with(name)) fail(status, scale->values.name, message.substr(std::strlen(name)));
  }
  if (message.find(" d ") == message.npos && !message.starts_with("d ")) fail(status, message);
  fail(status, message, " (d is out", product.a.name == std::string_view("a") ? "" : ", a is x and b is w",
       ")");
}

}  // namespace

void multiply(Caller& caller, Operation operation, const Options& options) {
  Product product(caller, operation, options);
  const Runs runs = runs_of(product);
  expect_no_overlap(product, runs);
  size_t scratch_bytes = 0;
  for (int64_t run = 0; run < runs.count(); ++run) {
    size_t bytes;
    check_gemm(fp8mm_gemm_scratch_bytes(select_run(product, runs, run), &bytes), product);
    scratch_bytes = std::max(scratch_bytes, bytes);
  }

  product.args.stream = caller.stream(product.args.device);
  if (!caller.has(kOut)) product.d.data = caller.result(product.d.shape, product.d.type);
  allocate_workspace(caller, product, scratch_bytes);
  const auto work = [&] {
    if (product.x && product.d.shape.elements() > 0) {
      fp8mm_quantize_args args{};
      args.device = product.args.device;
      args.stream = product.args.stream;
      args.flags = product.fixed_scale ? uint32_t{FP8MM_FIXED_SCALE} : options.quantize_flags;
      args.activation = options.activation;
      args.amax_limit = options.amax_limit;
      quantize_rows(args, *product.x, product.a, product.a_scale);
    }
    // An empty batch has no arrays to show the core.
    if (product.b.shape.rank == 3 && product.args.batch == 0) return;
    for (int64_t run = 0; run < runs.count(); ++run) {
      check_gemm(fp8mm_gemm(select_run(product, runs, run)), product);
    }
  };
  caller.run(std::cref(work));
}

std::string explain(Caller& caller, Operation operation, const Options& options) {
  Product product(caller, operation, options);
  const Runs runs = runs_of(product);
  const char* text;
  check_gemm(fp8mm_gemm_explain(select_run(product, runs, 0), &text), product);
  if (runs.count() == 1) return text;
  return text + ("\nNo one stride spans the rows of x and out, so this is the first of " +
                 std::to_string(runs.count()) + " such calls. Contiguous arrays need one.");
}

}  // namespace fp8mm::bindings

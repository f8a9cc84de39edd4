// Asks a plug-in about a described device, which needs no GPU. It prints "name tile schedule..." for
// each kernel that runs there, an empty line, and then "variant microseconds scratch" for each Call that it
// reads.
//
//   kernel_table PLUGIN VERSION ARCHITECTURE UNITS SHARED_KB GB_PER_S CLUSTERS...
#include <dlfcn.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <string>

#include "core/choice.hpp"

using namespace fp8mm;

namespace {

constexpr int32_t kBlock = 128, kMxBlock = 32;
constexpr int64_t kCacheBytes = 50 << 20;  // An H100's.

// One line of input.
struct Call {
  std::string kind, out;
  int64_t m, n, k, groups;
  int max_sms;
  bool fast_accum, batch_invariant;
};

std::istream& operator>>(std::istream& in, Call& call) {
  return in >> call.kind >> call.out >> call.m >> call.n >> call.k >> call.groups >> call.max_sms >>
         call.fast_accum >> call.batch_invariant;
}

Matrix contiguous(fp8mm_type type, int64_t rows, int64_t cols, int64_t batch = 1) {
  return {nullptr, type, rows == 1 ? 0 : cols, 1, batch == 1 ? 0 : rows * cols};
}

void make_sparse(Matrix& values, Matrix& meta, int64_t rows, int64_t cols) {
  const int64_t matrices = divide_up(cols, kMetaCols);
  values = contiguous(values.type, rows, matrices * kMetaCols / 2);
  meta = contiguous(FP8MM_UINT8, divide_up(rows, kMetaCols) * kMetaCols, kMetaBytes, matrices);
}

// One of the two products of feed_forward or, with groups, of moe.
void make_layer(Gemm& gemm, bool up) {
  gemm.a.type = FP8MM_BFLOAT16;
  gemm.a_scale.values = {};
  gemm.prologue = {.format = FP8MM_E4M3, .power_of_two = gemm.b_scale.values.type == FP8MM_E8M0};
  gemm.routing.rest_is_unused = gemm.grouped();
  if (up) gemm.epilogue.activation = FP8MM_SWIGLU;
  if (up && gemm.grouped())
    gemm.routing.a_rows = contiguous(FP8MM_INT32, 1, gemm.m), gemm.routing.a_height = gemm.m;
  if (!up && !gemm.grouped()) gemm.epilogue.residual = gemm.d;
}

fp8mm_type read_type(std::istream& in) {
  std::string name;
  in >> name;
  return static_cast<fp8mm_type>(std::ranges::find(kTypes, name, &TypeInfo::name) - kTypes);
}

// A kind such as "e4m3,e5m2,e8m0,64,32,column,masked" gives the types of a, b and b's scales, the size of b's
// blocks (0 is all), the layout of b, and what the groups are. An FP8 a has blocks as wide. Further words
// add steps to the layer, or make an operand 2:4.
void apply_form(std::string kind, Gemm& gemm) {
  std::ranges::replace(kind, ',', ' ');
  std::istringstream in(kind);
  gemm.a.type = read_type(in), gemm.b.type = read_type(in);
  const fp8mm_type scale_type = read_type(in);
  int32_t rows, cols;
  std::string layout, routing;
  in >> rows >> cols >> layout >> routing;
  if (cols == 0) cols = FP8MM_WHOLE;
  const int64_t across = divide_up(gemm.k, cols), down = rows ? divide_up(gemm.n, rows) : 1;
  gemm.b_scale = {contiguous(scale_type, down, across, gemm.batch), std::max(rows, 1), cols};
  const fp8mm_type a_scale_type = scale_type == FP8MM_E8M0 ? FP8MM_E8M0 : FP8MM_FLOAT32;
  gemm.a_scale = is_fp8(gemm.a.type) ? Scale{contiguous(a_scale_type, gemm.m, across), 1, cols} : Scale{};
  if (layout == "column") gemm.b.row_stride = 1, gemm.b.col_stride = gemm.n;
  if (layout == "unaligned_column") gemm.b.row_stride = 1, gemm.b.col_stride = gemm.n + 3;
  if (layout == "unaligned") gemm.b.row_stride += 3;
  if (layout == "padded") gemm.b.row_stride = round_up(gemm.k, kBlock);
  if (routing == "batch") gemm.routing = {};
  gemm.routing.masked = routing == "masked";
  if (gemm.a_batch() > 1) gemm.a.batch_stride = gemm.m * gemm.k, gemm.d.batch_stride = gemm.m * gemm.n;
  for (std::string word; in >> word;) {
    if (word == "swiglu") gemm.epilogue.activation = FP8MM_SWIGLU;
    if (word == "gelu") gemm.epilogue.activation = FP8MM_GELU;
    if (word == "bias") gemm.epilogue.bias = contiguous(gemm.d.type, 1, gemm.n, gemm.batch);
    if (word == "residual" && !gemm.grouped()) gemm.epilogue.residual = gemm.d;
    if (word == "sparse_a") make_sparse(gemm.a, gemm.a_meta, gemm.m, gemm.k);
    if (word == "sparse_b") make_sparse(gemm.b, gemm.b_meta, gemm.n, gemm.k);
  }
}

Gemm make_gemm(const Call& call) {
  Gemm gemm{};
  const int64_t m = gemm.m = call.m, n = gemm.n = call.n, k = gemm.k = call.k;
  const int64_t batch = gemm.batch = call.groups ? call.groups : 1;
  const fp8mm_type half = call.out == "float16" ? FP8MM_FLOAT16 : FP8MM_BFLOAT16;
  gemm.a = contiguous(call.kind == "e5m2_a" ? FP8MM_E5M2 : FP8MM_E4M3, m, k);
  gemm.b = contiguous(FP8MM_E4M3, n, k, batch);
  gemm.d = contiguous(call.out == "float32" ? FP8MM_FLOAT32 : half, m, n);
  gemm.d.data = symbol(1, 0);  // At the address of a, the product would be one in place.
  if (call.kind.ends_with("block")) {
    const int64_t slices = divide_up(k, kBlock);
    gemm.a_scale = {contiguous(FP8MM_FLOAT32, m, slices), 1, kBlock};
    gemm.b_scale = {contiguous(FP8MM_FLOAT32, divide_up(n, kBlock), slices, batch), kBlock, kBlock};
  } else if (call.kind.ends_with("mx")) {
    const int64_t blocks = divide_up(k, kMxBlock);
    gemm.a_scale = {contiguous(FP8MM_E8M0, m, blocks), 1, kMxBlock};
    gemm.b_scale = {contiguous(FP8MM_E8M0, n, blocks, batch), 1, kMxBlock};
  } else {
    gemm.a_scale = {contiguous(FP8MM_FLOAT32, m, 1), 1, FP8MM_WHOLE};
    gemm.b_scale = {contiguous(FP8MM_FLOAT32, n, 1, batch), 1, FP8MM_WHOLE};
  }
  if (call.groups) gemm.routing.sizes = contiguous(FP8MM_INT32, 1, batch);
  if (call.kind.starts_with("sparse_a")) make_sparse(gemm.a, gemm.a_meta, m, k);
  if (call.kind.starts_with("sparse_b")) make_sparse(gemm.b, gemm.b_meta, n, k);
  if (call.kind.ends_with("finished")) gemm.epilogue = {.activation = FP8MM_SILU, .residual = gemm.d};
  if (call.kind == "weight_only") gemm.a.type = half, gemm.a_scale = {};
  if (call.kind == "selective") {
    gemm.selective = true;
    gemm.b = {nullptr, FP8MM_E4M3, 1, n, 0};
  }
  if (call.kind.starts_with("up") || call.kind.starts_with("down"))
    make_layer(gemm, call.kind.starts_with("up"));
  if (call.kind.find(',') != call.kind.npos) apply_form(call.kind, gemm);
  gemm.max_sms = call.max_sms;
  gemm.fast_accum = call.fast_accum;
  gemm.batch_invariant = call.batch_invariant;
  return gemm;
}

Device describe(char** words) {
  Device device;
  device.name = "A described GPU";
  device.architecture = words[0];
  device.units = std::stoi(words[1]);
  device.cache_bytes = kCacheBytes;
  device.shared_bytes = std::stoi(words[2]) * 1024;
  device.bytes_per_us = std::stod(words[3]) * 1000;
  for (int size = 1; size <= kMaxCluster; ++size) device.clusters[size] = std::stoi(words[3 + size]);
  return device;
}

void print_table(Kernels kernels) {
  for (const Kernel* kernel : kernels) {
    const Kernel::Description& about = kernel->description();
    std::cout << about.name << ' ' << about.tile_m << 'x' << about.tile_n << 'x' << about.tile_k;
    for (const std::string& schedule : about.schedules) std::cout << ' ' << schedule;
    std::cout << '\n';
  }
}

void print_choices(Kernels kernels, const Device& device) {
  for (Call call; std::cin >> call;) {
    const size_t scratch_bytes = call.kind.ends_with(",no_scratch") ? 0 : kAnyScratch;
    if (const auto choice = choose(kernels, make_gemm(call), device, scratch_bytes)) {
      std::cout << choice->name() << ' ' << choice->estimate.microseconds << ' ' << choice->scratch_bytes();
    } else {
      std::cout << "none nan 0";
    }
    std::cout << '\n';
  }
}

int fail(const char* why) {
  std::cerr << why << '\n';
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 7 + kMaxCluster) return fail("the number of arguments is wrong");
  void* plugin = dlopen(argv[1], RTLD_NOW);
  void* entry = plugin ? dlsym(plugin, "fp8mm_plugin") : nullptr;
  if (!entry) return fail(dlerror());
  const Backend* backend = reinterpret_cast<decltype(&fp8mm_plugin)>(entry)(argv[2]);
  if (!backend) return fail("the plug-in is for another version");
  const Device device = describe(argv + 3);
  std::vector<const Kernel*> usable;
  for (const Kernel* kernel : backend->kernels()) {
    if (kernel->runs_on(device)) usable.push_back(kernel);
  }
  print_table(usable);
  std::cout << '\n';
  print_choices(usable, device);
}

// Times each Hopper kernel and schedule on the problems that it reads, one to a line (problem.hpp), and
// writes the timings for fit.py. Unlike `fp8mm tune` it goes straight to the plug-in, so it
// can also time the products that only occur inside a layer. The method is the same: graphs of back-to-back
// calls on random normal codes, weights that rotate through more than the L2 cache, and turns in random
// order.
//
//   time_kernels PLUGIN VERSION [sm80] < problems > timings.json
//
// With sm80 it times the Ampere kernels instead.
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <dlfcn.h>

#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <utility>

#include "core/backend.hpp"
#include "problem.hpp"

using namespace fp8mm;

namespace {

constexpr size_t kPoolBytes = size_t{2} << 30, kAlignment = 1024;
constexpr double kRunUs = 120;
constexpr double kHopeless = 1.5;  // A variant that is estimated at this many times the best isn't timed.
constexpr int kMostSchedules = 4;  // The most schedules that are timed for one kernel.
constexpr int kRounds = 3, kFewestCalls = 2, kMostCalls = 20;

void require(bool condition, const std::string& otherwise) {
  if (condition) return;
  std::cerr << otherwise << '\n';
  std::exit(1);
}
void require(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }
void require(const Status& status) { require(status.ok(), status.message); }

// Normal values at the size that a quantiser gives them. A GPU's clock depends on the data.
__global__ void fill_codes(uint8_t* codes, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    uint64_t bits = (i + 1) * 0x9E3779B97F4A7C15;
    for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    const float radius = sqrtf(-2 * logf(((bits >> 40) + 1) * 0x1p-24f));
    codes[i] = __nv_cvt_float_to_fp8(118 * radius * cospif((bits >> 16 & 0xFFFF) * 0x1p-15f), __NV_SATFINITE,
                                     __NV_E4M3);
  }
}

// Normal values from two codes each, so that all their bits vary. They also serve as float16.
__global__ void fill_floats(__nv_bfloat16* floats, const __nv_fp8_e4m3* codes, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    floats[i] = (float(codes[i]) + float(codes[i + count])) / 167;
}

class Timer {
 public:
  explicit Timer(const Device& device) : device_(device) {
    for (uint8_t** pool : {&codes_, &results_, &scales_, &metadata_, &integers_, &floats_})
      require(cudaMalloc(pool, kPoolBytes));
    fill_codes<<<1024, 1024>>>(codes_, kPoolBytes);
    fill_floats<<<1024, 1024>>>(reinterpret_cast<__nv_bfloat16*>(floats_),
                                reinterpret_cast<__nv_fp8_e4m3*>(codes_), kPoolBytes / 2);
    require(cudaMemset(scales_, 0x3B, kPoolBytes));    // About 0.003.
    require(cudaMemset(metadata_, 0x9C, kPoolBytes));  // Two valid nibbles.
    require(cudaStreamCreate(&stream_));
  }

  // The microseconds of one call of each launcher.
  std::vector<double> time(Gemm gemm, const std::vector<std::unique_ptr<Launcher>>& launchers,
                           double typical_us) {
    place(gemm);
    const int calls = std::clamp(static_cast<int>(kRunUs / typical_us), kFewestCalls, kMostCalls);
    std::vector<cudaGraphExec_t> graphs;
    for (const auto& launcher : launchers) graphs.push_back(record(gemm, *launcher, calls));
    // The first round uploads the graphs, and doesn't count.
    std::vector<size_t> turns((1 + kRounds) * graphs.size());
    for (auto round = turns.begin(); round != turns.end(); round += graphs.size()) {
      std::iota(round, round + graphs.size(), 0);
      std::shuffle(round, round + graphs.size(), random_);
    }
    while (events_.size() < 2 * turns.size()) require(cudaEventCreate(&events_.emplace_back()));
    for (size_t i = 0; i < turns.size(); ++i) {
      // A short kernel's first call also fetches its code from memory.
      if (calls > kFewestCalls) require(launchers[turns[i]]->launch(gemm, device_, stream_));
      require(cudaEventRecord(events_[2 * i], stream_));
      require(cudaGraphLaunch(graphs[turns[i]], stream_));
      require(cudaEventRecord(events_[2 * i + 1], stream_));
    }
    require(cudaStreamSynchronize(stream_));
    std::vector<std::vector<float>> samples(graphs.size());
    for (size_t i = graphs.size(); i < turns.size(); ++i)
      require(cudaEventElapsedTime(&samples[turns[i]].emplace_back(), events_[2 * i], events_[2 * i + 1]));
    std::vector<double> medians;
    for (std::vector<float>& each : samples) {
      std::ranges::sort(each);
      medians.push_back(1000.0 * each[kRounds / 2] / calls);
    }
    for (cudaGraphExec_t graph : graphs) cudaGraphExecDestroy(graph);
    return medians;
  }

 private:
  void place(Gemm& gemm) {
    gemm.for_each_array([&](const char*, Matrix& array) { array.data = array.type ? scales_ : nullptr; });
    gemm.b.data = codes_;
    gemm.a.data = is_fp8(gemm.a.type) ? codes_ + kPoolBytes / 4 * 3 : floats_;
    gemm.d.data = results_;
    gemm.scratch = results_ + kPoolBytes / 4;
    gemm.epilogue.d_scale.values.data = results_ + kPoolBytes / 2;
    gemm.epilogue.d_meta.data = results_ + kPoolBytes / 4 * 3;
    gemm.a_meta.data = gemm.b_meta.data = metadata_;
    if (!gemm.grouped()) return;
    // Group sizes are spread as plan.cpp takes them to be, and gathered rows are anywhere.
    std::vector<double> shares(gemm.batch);
    for (double& share : shares) share = std::exponential_distribution()(random_);
    std::discrete_distribution<int> group(shares.begin(), shares.end());
    std::vector<int32_t> integers(gemm.batch + gemm.m);
    for (int64_t row = 0; row < gemm.m; ++row) {
      ++integers[group(random_)];
      integers[gemm.batch + row] = random_() % std::max<int64_t>(gemm.routing.a_height, 1);
    }
    require(
        cudaMemcpy(integers_, integers.data(), integers.size() * sizeof(int32_t), cudaMemcpyHostToDevice));
    gemm.routing.sizes.data = integers_;
    gemm.routing.a_rows.data = integers_ + gemm.batch * sizeof(int32_t);
  }

  // Each graph goes on through the weights from where the one before stopped.
  cudaGraphExec_t record(Gemm gemm, Launcher& launcher, int calls) {
    const size_t bytes = round_up(gemm.batch * gemm.n * std::max(gemm.k, gemm.b.row_stride), kAlignment);
    require(bytes <= kPoolBytes / 4 * 3, "the weights are too large");
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    require(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    for (int call = 0; call < calls; ++call, next_weights_ += bytes) {
      if (next_weights_ + bytes > kPoolBytes / 4 * 3) next_weights_ = 0;
      gemm.b.data = codes_ + next_weights_;
      if (gemm.b_meta.type) gemm.b_meta.data = metadata_ + next_weights_;
      require(launcher.launch(gemm, device_, stream_));
    }
    require(cudaStreamEndCapture(stream_, &graph));
    require(cudaGraphInstantiate(&executable, graph));
    require(cudaGraphDestroy(graph));
    return executable;
  }

  const Device& device_;
  uint8_t *codes_, *results_, *scales_, *metadata_, *integers_, *floats_;
  size_t next_weights_ = 0;
  cudaStream_t stream_;
  std::vector<cudaEvent_t> events_;
  std::mt19937 random_;
};

struct Candidate {
  const Kernel* kernel;
  int schedule;
  double estimate;
};

// Launches a kernel whose prepare() gives no launcher, so that the timer can treat all kernels alike.
struct PlainLauncher final : Launcher {
  explicit PlainLauncher(const Candidate& candidate) : candidate(candidate) {}

  Status launch(const Gemm& gemm, const Device& device, void* stream) override {
    return candidate.kernel->launch(gemm, device, candidate.schedule, stream);
  }

  const Candidate candidate;
};

// The variants of a family that are worth timing. If none of sm90's takes the problem's layout, they are
// those of sm90_registers.
std::vector<Candidate> candidates_for(const Gemm& gemm, const Backend& backend, const Device& device,
                                      const std::string& family) {
  std::vector<Candidate> found;
  const Features features = features_of(gemm);
  for (const Kernel* kernel : backend.kernels()) {
    const Kernel::Description& about = kernel->description();
    const bool belongs = about.name.starts_with(family + "_") &&
                         (family != "sm90" || !about.name.starts_with("sm90_registers"));
    if (!kernel->can_read_weights(gemm.b, gemm.n, gemm.stored_cols(gemm.b_meta))) continue;
    if (!belongs || features & ~(about.takes | about.needs) || about.needs & ~features) continue;
    for (int schedule = 0; schedule < std::ssize(about.schedules); ++schedule) {
      const Estimate estimate = kernel->estimate(gemm, device, schedule);
      if (estimate.scratch_bytes > kPoolBytes / 4) continue;
      if (!estimate.refusal && (gemm.fast_accum || !about.needs_fast_accum))
        found.push_back({kernel, schedule, estimate.microseconds});
    }
  }
  if (found.empty() && family == "sm90") return candidates_for(gemm, backend, device, "sm90_registers");
  // Beside fast kernels the accurate ones are timed too, so one line serves both modes.
  std::ranges::sort(found, {}, &Candidate::estimate);
  const double best = found.empty() ? 0 : found[0].estimate;
  std::map<const Kernel*, int> schedules;
  std::erase_if(found, [&](const Candidate& each) {
    return each.estimate > kHopeless * best || ++schedules[each.kernel] > kMostSchedules;
  });
  return found;
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 3 || argc == 4, "usage: time_kernels PLUGIN VERSION [sm80] < problems > timings.json");
  void* plugin = dlopen(argv[1], RTLD_LAZY);
  void* entry = plugin ? dlsym(plugin, "fp8mm_plugin") : nullptr;
  require(entry, entry ? "" : dlerror());
  const Backend* backend = reinterpret_cast<decltype(&fp8mm_plugin)>(entry)(argv[2]);
  require(backend, "the plug-in is for another version");
  int devices = 0;
  Device device;
  require(backend->count_devices(devices));
  require(backend->describe(0, device));
  Timer timer(device);

  std::printf(R"({"device": {"name": "%s", "units": %d, "bytes_per_us": %g, "clusters": [0)",
              device.name.c_str(), device.units, device.bytes_per_us);
  for (int size = 1; size <= kMaxCluster; ++size) std::printf(", %d", device.clusters[size]);
  std::printf(R"(]}, "cases": [)");
  const char* separator = "";
  for (std::string line; std::getline(std::cin, line);) {
    const Gemm gemm = parse_problem(line);
    const std::vector<Candidate> candidates =
        candidates_for(gemm, *backend, device, argc == 4 ? argv[3] : "sm90");
    if (candidates.empty()) continue;
    std::vector<std::unique_ptr<Launcher>> launchers;
    for (const Candidate& each : candidates) {
      std::unique_ptr<Launcher> prepared = each.kernel->prepare(gemm, device, each.schedule);
      launchers.push_back(prepared ? std::move(prepared) : std::make_unique<PlainLauncher>(each));
    }
    const std::vector<double> times = timer.time(gemm, launchers, candidates[0].estimate);
    std::printf("%s\n{\"problem\": \"%s\", \"quick\": {", std::exchange(separator, ","), line.c_str());
    for (size_t i = 0; i < times.size(); ++i) {
      const Kernel::Description& about = candidates[i].kernel->description();
      std::printf(R"(%s"%s/%s": %.3f)", i ? ", " : "", about.name.c_str(),
                  about.schedules[candidates[i].schedule].c_str(), times[i]);
    }
    std::printf("}}");
    std::fflush(stdout);
  }
  std::printf("\n]}\n");
}

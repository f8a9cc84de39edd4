// A new process calls every function while one of its allocations fails: the first, then in another process
// the second, and so on. Then the same, with all later allocations failing too. A call must succeed or say
// that memory ran out, work when it is made again, and leave no more behind than if nothing had failed.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <thread>

#include "caller.hpp"
#include "failing_malloc.hpp"
#include "place.hpp"

namespace {

// What a process leaves for its parent.
struct Report {
  bool failed;
  int live_blocks;
  char device[256];
};

template <class Function>
void expect(fp8mm_status expected, Function call) {
  const auto counted = [&] {
    failing_malloc::resume();
    const fp8mm_status status = call();
    failing_malloc::pause();
    return status;
  };
  fp8mm_status status = counted();
  if (status == FP8MM_OUT_OF_MEMORY) {
    CHECK(failing_malloc::has_failed(), "memory ran out by itself");
    CHECK(std::strstr(fp8mm_last_error(), "out of memory"), "the message doesn't say so");
    failing_malloc::recover();
    status = counted();
  }
  CHECK(status == expected, "the status is wrong");
}

void call_devices(Report& report) {
  int32_t count;
  expect(FP8MM_OK, [&] { return fp8mm_device_count(FP8MM_CPU, &count); });
  expect(FP8MM_UNSUPPORTED, [&] { return fp8mm_device_count(FP8MM_HIP, &count); });
  expect(FP8MM_OK, [&] { return fp8mm_preload(place::kDevice); });
  fp8mm_device_info info{.struct_size = sizeof info};
  expect(FP8MM_OK, [&] { return fp8mm_get_device_info(place::kDevice, &info); });
  fp8mm_kernel_info kernel{.struct_size = sizeof kernel};
  expect(FP8MM_OK, [&] { return fp8mm_get_kernel_info(place::kDevice, 0, &kernel); });
  std::snprintf(report.device, sizeof report.device, "%s, %s, %ld, %d, %d", info.name, info.architecture,
                info.cache_bytes, info.units, info.kernel_count);
}

template <class Args>
void call_queries(const Args& args, fp8mm_status (*scratch_bytes)(const Args*, size_t*),
                  fp8mm_status (*explain)(const Args*, const char**)) {
  size_t bytes;
  const char* text;
  expect(FP8MM_OK, [&] { return scratch_bytes(&args, &bytes); });
  expect(FP8MM_OK, [&] { return explain(&args, &text); });
}

void call_queries(Kind kind, const Call& call) {
  if (kind == Kind::kBlocks) {
    auto args = std::get<fp8mm_gemm_args>(call);
    call_queries(args, fp8mm_gemm_scratch_bytes, fp8mm_gemm_explain);
    args.kernel = "no such kernel";
    expect(FP8MM_INVALID_ARGUMENT, [&] { return fp8mm_gemm(&args); });
  } else if (kind == Kind::kLinear) {
    call_queries(std::get<fp8mm_linear_args>(call), fp8mm_linear_scratch_bytes, fp8mm_linear_explain);
  } else if (kind == Kind::kMoe) {
    call_queries(std::get<fp8mm_feed_forward_args>(call), fp8mm_moe_scratch_bytes, fp8mm_moe_explain);
  }
}

void call_everything(Caller& caller, Report& report) {
  call_devices(report);
  // The first is large, so that it starts the pool.
  for (int kind = 0; kind < kKinds; ++kind) {
    const Call call = caller.draw(static_cast<Kind>(kind), kind == 0);
    expect(FP8MM_OK, [&] { return make(call); });
    caller.check();
    call_queries(static_cast<Kind>(kind), call);
  }
}

// In a thread, because the library frees what it keeps for one when that ends.
Report try_in_new_process(long index, bool for_good) {
  static auto* const report = static_cast<Report*>(
      mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  static Caller caller(1);  // Only ever used by a child, so each starts with the same.
  const auto describe = [=] {
    std::snprintf(doing, sizeof doing, "allocation %ld fails%s", index, for_good ? ", and all later" : "");
  };
  describe();
  const pid_t child = fork();
  if (child == 0) {
    std::thread([&] {
      describe();
      failing_malloc::plan(index, for_good);
      call_everything(caller, *report);
    }).join();
    report->failed = failing_malloc::has_failed();
    report->live_blocks = failing_malloc::live_blocks();
    std::_Exit(0);
  }
  int status = -1;
  CHECK(child > 0 && waitpid(child, &status, 0) == child, "the test can't start a process");
  CHECK(!WIFSIGNALED(status), "the process was killed");
  CHECK(status == 0, "the process failed");
  return *report;
}

// It is for another back end, so it is read in full and then ignored.
void write_tuning_file() {
  // The runs with planted faults share this folder.
  const std::string path = "tuning_" + std::to_string(getpid()) + ".json";
  std::ofstream(path.c_str())
      << R"({"format": "fp8mm-tuning", "version": 1, "version": 1, "unknown": [[{"a": []}]],
    "device": {"backend": "cuda", "name": "A name too long to fit inside a string", "units": 132},
    "entries": [{"m": 16, "n": 32, "k": 48, "a_format": "e4m3", "b_format": "e4m3", "fast_accum": false,
                 "kernel": "a_kernel_with_a_long_name", "microseconds": 4.25}]})";
  setenv("FP8MM_TUNING", path.c_str(), 1);
}

}  // namespace

int main() {
  write_tuning_file();
  const Report healthy = try_in_new_process(-1, false);
  for (const bool for_good : {false, true}) {
    long index = 0;
    for (Report report; (report = try_in_new_process(index, for_good)).failed; ++index) {
      CHECK(report.live_blocks <= healthy.live_blocks, "memory leaked");
      CHECK(std::string(report.device) == healthy.device, "the device is described wrongly from then on");
    }
    CHECK(index > 0, "no allocation failed");
    std::printf("each of %ld allocations failed %s\n", index, for_good ? "with all later ones" : "alone");
    std::fflush(stdout);
  }
}

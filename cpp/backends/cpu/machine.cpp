#include "backends/cpu/machine.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <vector>

namespace fp8mm::cpu {
namespace {

// The lines in the file's first page. This avoids iostreams, which would hide a failed allocation, so that a
// wrong answer would be kept.
std::vector<std::string> first_lines(const std::string& path) {
  char page[4096];
  ssize_t size = 0;
  if (const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC); file >= 0) {
    size = std::max<ssize_t>(read(file, page, sizeof page), 0);
    close(file);
  }
  std::vector<std::string> lines;
  for (char *start = page, *end; (end = std::find(start, page + size, '\n')) != page + size;
       start = end + 1) {
    lines.emplace_back(start, end);
  }
  return lines;
}

std::string first_line(const std::string& path) {
  const std::vector<std::string> lines = first_lines(path);
  return lines.empty() ? "" : lines.front();
}

int64_t number_in(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

int affinity_cpus() {
#if defined(__linux__)
  std::vector<cpu_set_t> mask(16);  // One set holds 1024 CPUs, and the call fails if the kernel allows more.
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// The quota of one cgroup in CPUs, rounded up, or 0. Version 2 says "max" for none, and version 1 says -1.
int64_t quota_cpus(const std::string& folder, bool version2) {
  const std::string line = first_line(folder + (version2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  const int64_t quota = number_in(line);
  if (quota <= 0) return 0;
  const int64_t period =
      number_in(version2 ? line.substr(line.find(' ') + 1) : first_line(folder + "/cpu.cfs_period_us"));
  return period > 0 ? (quota + period - 1) / period : 0;
}

}  // namespace

std::string cpu_name() {
  for (const std::string& line : first_lines("/proc/cpuinfo")) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int64_t last_level_cache_bytes() {
  int64_t bytes = 0;
  for (int index = 0;; ++index) {
    const std::string size =
        first_line("/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index) + "/size");
    if (size.empty()) break;
    bytes = std::max(bytes, number_in(size) * 1024);
  }
#if defined(_SC_LEVEL3_CACHE_SIZE)
  if (bytes == 0) bytes = std::max({0L, sysconf(_SC_LEVEL2_CACHE_SIZE), sysconf(_SC_LEVEL3_CACHE_SIZE)});
#endif
  return bytes;
}

int usable_cpus() {
  int64_t cpus = std::max(affinity_cpus(), 1);
  for (const std::string& line : first_lines("/proc/self/cgroup")) {  // id:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool version2 = controllers.empty();
    if (!version2 && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    // Every ancestor's quota binds too. In a container only the root's folder may exist, and its quota is the
    // container's own.
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      const int64_t quota = quota_cpus((version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu") + path, version2);
      if (quota > 0) cpus = std::min(cpus, quota);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return static_cast<int>(cpus);
}

}  // namespace fp8mm::cpu

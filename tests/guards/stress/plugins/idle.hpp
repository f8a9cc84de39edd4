// What the idle runtimes share. Each stands in for a vendor's runtime, checks a launch against that vendor's
// documented limits, and runs nothing. They take no lock, as one would hide the plug-in's races.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace idle {

// Why this thread's last call failed.
inline thread_local const char* fault = "";

// Whether a rule holds. If not, `broken` becomes the text of the error.
inline bool holds(bool rule, const char* broken) {
  if (!rule) fault = broken;
  return rule;
}

inline bool is_planted(std::string_view name) {
  const char* planted = std::getenv("PLANTED");
  return planted && planted == name;
}

// `shared_limit` is the most dynamic shared memory that the kernel may have.
template <class Dim3>
bool can_launch(Dim3 grid, Dim3 block, size_t shared_bytes, size_t shared_limit) {
  if (is_planted("less_shared_memory")) shared_limit /= 16;
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  const uint64_t most_threads = is_planted("fewer_threads") ? 64 : 1024;
  return holds(grid.x > 0 && grid.y > 0 && grid.z > 0, "the grid is empty") &&
         holds(grid.x <= INT32_MAX && grid.y <= UINT16_MAX && grid.z <= UINT16_MAX,
               "the grid is too large") &&
         holds(threads > 0 && threads <= most_threads, "a block has no threads, or too many") &&
         holds(shared_bytes <= shared_limit, "a block has too much shared memory");
}

}  // namespace idle

#include "core/plugin.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>

#include "core/errors.hpp"
#include "core/names.hpp"

namespace fp8mm {
namespace {

char library_path[PATH_MAX];

// This runs at load time, because the loader may hold a relative path and the program may later change
// directory.
[[gnu::constructor]] void find_library() {
  Dl_info info;
  if (!dladdr(library_path, &info) || !realpath(info.dli_fname, library_path)) library_path[0] = '\0';
}

std::string how_to_build(std::string_view name) {
  std::string option = "FP8MM_";
  for (const char letter : name) option += static_cast<char>(letter - 'a' + 'A');
  return concat("run `", option, "=ON pip install .` in fp8mm's source folder, or give CMake -D", option,
                "=ON");
}

// Only the SYCL plug-in links its runtime. The others look for their vendor's once they are loaded.
constexpr std::string_view kSyclRuntime =
    "Intel's SYCL runtime (libsycl, from oneAPI or `pip install intel-sycl-rt`)";

// The loader's reason starts with the file at fault: a bare name if the file is missing, and otherwise its
// path.
[[noreturn]] void refuse_load(fp8mm_backend backend, std::string_view path, std::string_view reason) {
  const std::string_view name = kBackendNames[backend], file = reason.substr(0, reason.find(": "));
  if (reason.starts_with(path)) {
    fail_unsupported("the ", name, " plug-in failed to load (", reason, "); to rebuild it, ",
                     how_to_build(name));
  }
  if (file.find('/') != file.npos) {
    fail_unsupported("the ", name, " plug-in is installed, but can't use this machine's ", file, " (", reason,
                     "); upgrade that library, or put a newer one's folder on LD_LIBRARY_PATH");
  }
  fail_unsupported("the ", name, " plug-in is installed, but its runtime is missing (", reason, "); install ",
                   backend == FP8MM_SYCL ? kSyclRuntime : "that library", " in a release that has ", file,
                   ", and put its folder on LD_LIBRARY_PATH");
}

}  // namespace

const Backend& open_plugin(fp8mm_backend backend) {
  const std::string_view name = kBackendNames[backend], library = library_path;
  const std::string install = how_to_build(name);
  if (library.empty()) {
    fail_unsupported("the ", name,
                     " plug-in can't be found, because libfp8mm.so wasn't loaded from a folder; ",
                     "load it from where it was installed");
  }
  // The path is absolute, so that no search path can supply another file.
  const std::string path = concat(library.substr(0, library.rfind('/')), "/libfp8mm_", name, ".so");
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) {
    fail_unsupported("the ", name, " plug-in isn't installed (there is no ", path, "); to build it, ",
                     install);
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) refuse_load(backend, path, dlerror());
  const auto entry = reinterpret_cast<decltype(&fp8mm_plugin)>(dlsym(handle, "fp8mm_plugin"));
  const Backend* plugin = entry ? entry(FP8MM_VERSION) : nullptr;
  if (!plugin)
    fail_unsupported(path, " is not a plug-in for fp8mm ", FP8MM_VERSION, "; to rebuild it, ", install);
  return *plugin;
}

}  // namespace fp8mm

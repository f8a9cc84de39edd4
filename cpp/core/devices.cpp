#include "core/devices.hpp"

#include <memory>

#include "core/errors.hpp"
#include "core/lazy.hpp"
#include "core/names.hpp"
#include "core/plugin.hpp"

namespace fp8mm {
namespace {

struct Opened {
  Status status;  // A failure is kept too, so that a driver is asked only once.
  const Backend* backend = nullptr;
  int count = 0;
  std::unique_ptr<Lazy<Target>[]> targets;
};

constinit std::array<Lazy<Opened>, kBackendNames.size()> backends;

Opened open(fp8mm_backend id) {
  Opened opened;
  // A failure here isn't kept: importing a framework may yet bring the runtime that a plug-in lacks.
  opened.backend = id == FP8MM_CPU ? &cpu_backend() : &open_plugin(id);
  try {
    require(opened.backend->count_devices(opened.count));
    if (opened.count < 1) fail_unsupported("this machine has no ", kBackendNames[id], " device; use the CPU");
    opened.targets = std::make_unique<Lazy<Target>[]>(opened.count);
  } catch (Status& status) {
    opened.status = std::move(status);
  }
  return opened;
}

const Opened& find_backend(fp8mm_backend id) {
  if (id < 0 || id >= std::ssize(backends)) {
    fail_invalid("the device's backend is ", id,
                 ", but must be FP8MM_CPU, FP8MM_CUDA, FP8MM_HIP or FP8MM_SYCL");
  }
  const Opened& opened = backends[id].get([id] { return open(id); });
  if (!opened.status.ok()) throw opened.status;
  return opened;
}

Target describe(const Backend& backend, fp8mm_device id) {
  Target target{};
  target.backend_id = id.backend;
  target.backend = &backend;
  target.label = id.backend == FP8MM_CPU ? "cpu" : concat(kBackendNames[id.backend], ":", id.index);
  target.device.index = id.index;
  require(backend.describe(id.index, target.device));
  for (const Kernel* kernel : backend.kernels()) {
    if (!kernel->runs_on(target.device)) continue;
    std::string list;
    for (const std::string& schedule : kernel->description().schedules) {
      list += concat(list.empty() ? "" : " ", schedule);
    }
    target.kernels.push_back(kernel);
    target.schedule_lists.push_back(std::move(list));
  }
  return target;
}

}  // namespace

int count_devices(fp8mm_backend backend) { return find_backend(backend).count; }

const Target& find_target(fp8mm_device device) {
  const Opened& opened = find_backend(device.backend);
  if (device.index < 0 || device.index >= opened.count) {
    fail_invalid("device is ", kBackendNames[device.backend], ":", device.index,
                 ", which this machine lacks; use an index from 0 to ", opened.count - 1);
  }
  return opened.targets[device.index].get([&] { return describe(*opened.backend, device); });
}

}  // namespace fp8mm

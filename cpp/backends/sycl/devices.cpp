#include "backends/sycl/devices.hpp"

#include <algorithm>
#include <memory>

#include "core/errors.hpp"
#include "core/lazy.hpp"

namespace fp8mm::intel {
namespace {

namespace experimental = sycl::ext::oneapi::experimental;
namespace gpu_info = sycl::ext::intel::info::device;
namespace info = sycl::info::device;

using enum experimental::architecture;

// The architectures of the Xe family. New ones keep appearing, so the newest may be missing.
constexpr std::pair<experimental::architecture, const char*> kArchitectures[] = {
    {intel_gpu_acm_g10, "acm_g10"}, {intel_gpu_acm_g11, "acm_g11"}, {intel_gpu_acm_g12, "acm_g12"},
    {intel_gpu_pvc, "pvc"},         {intel_gpu_pvc_vg, "pvc_vg"},   {intel_gpu_mtl_u, "mtl_u"},
    {intel_gpu_mtl_h, "mtl_h"},     {intel_gpu_arl_h, "arl_h"},     {intel_gpu_bmg_g21, "bmg_g21"},
    {intel_gpu_bmg_g31, "bmg_g31"}, {intel_gpu_lnl_m, "lnl_m"},     {intel_gpu_ptl_h, "ptl_h"},
    {intel_gpu_ptl_u, "ptl_u"},     {intel_gpu_wcl, "wcl"}};

const char* name_architecture(const sycl::device& device) {
  if (!device.is_gpu()) return "cpu";
  try {
    const auto architecture = device.get_info<experimental::info::device::architecture>();
    for (const auto& [known, name] : kArchitectures) {
      if (known == architecture) return name;
    }
  } catch (const sycl::exception&) {
    // A driver that can't say still runs the portable kernels.
  }
  return "gpu";
}

// SYCL counts a GPU's vector engines as its compute units.
int count_units(const sycl::device& device) {
  const uint32_t units = device.get_info<info::max_compute_units>();
  if (!device.is_gpu() || !device.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice)) return units;
  return std::max(units / std::max(device.get_info<gpu_info::gpu_eu_count_per_subslice>(), 1u), 1u);
}

template <class Values, class Value>
bool contains(const Values& values, Value value) {
  return std::ranges::find(values, value) != values.end();
}

// Completes "it lacks ...", or is null.
const char* missing_feature(const sycl::device& device) {
  if (device.get_backend() != sycl::backend::ext_oneapi_level_zero &&
      device.get_backend() != sycl::backend::opencl)
    return "a Level Zero or OpenCL driver";
  if (!device.has(sycl::aspect::usm_device_allocations)) return "unified shared memory";
  if (!device.has(sycl::aspect::fp16)) return "float16";
  if (!contains(device.get_info<info::sub_group_sizes>(), size_t{kLanes})) return "sub-groups of 16";
  if (!contains(device.get_info<info::single_fp_config>(), sycl::info::fp_config::denorm))
    return "subnormal float32 values";
  return nullptr;
}

}  // namespace

const std::vector<sycl::device>& all_devices() {
  static constinit Lazy<std::vector<sycl::device>> devices;
  return devices.get([] { return sycl::device::get_devices(); });
}

Device describe_device(int index) {
  const sycl::device& device = all_devices()[index];
  const std::string name = device.get_info<info::name>();
  if (const char* feature = missing_feature(device)) {
    fail_unsupported("sycl:", index, " (", name, ") lacks ", feature, "; use an Intel GPU of the Xe family");
  }
  // Drivers report a memory's clock in ways that don't give its bandwidth. Intel's discrete GPUs all have
  // about this much for each Xe core.
  constexpr double kUnitBytesPerUs = 20e3;
  const int units = count_units(device);
  return {.index = index,
          .name = name.substr(0, name.find_last_not_of(' ') + 1),
          .architecture = name_architecture(device),
          .units = units,
          .cache_bytes = static_cast<int64_t>(device.get_info<info::global_mem_cache_size>()),
          .shared_bytes = static_cast<int>(device.get_info<info::local_mem_size>()),
          .bytes_per_us = units * kUnitBytesPerUs};
}

sycl::context default_context(int index) {
  return all_devices()[index].get_platform().khr_get_default_context();
}

sycl::queue default_queue(int index) {
  using Queues = std::unique_ptr<Lazy<sycl::queue>[]>;
  static constinit Lazy<Queues> queues;
  return queues.get([] { return std::make_unique<Lazy<sycl::queue>[]>(all_devices().size()); })[index].get(
      [&] {
        return sycl::queue(default_context(index), all_devices()[index], sycl::property::queue::in_order());
      });
}

}  // namespace fp8mm::intel

// The SYCL plug-in's entry point: its devices and its kernel table.
#include <algorithm>
#include <iterator>

#include "backends/gpu/entry.hpp"
#include "backends/sycl/portable.hpp"
#include "backends/sycl/xmx/table.hpp"

namespace fp8mm::intel {
namespace {

// No kernel here overrides can_read(), so the core has no reason to plan a Repack.
void enqueue(const Repack&, const Device&, Queue&) {
  fail_unsupported("SYCL kernels read their operands in place");
}

class SyclBackend final : public Backend {
 public:
  SyclBackend() {
    std::ranges::copy(xmx::kernels(), std::back_inserter(table_));
    std::ranges::copy(decode_kernels(), std::back_inserter(table_));
    table_.push_back(&selective_kernel());
    table_.push_back(&general_kernel());
  }

  Status count_devices(int& count) const override {
    Status status = guarded("looking for devices", [&] { count = static_cast<int>(all_devices().size()); });
    if (!status.ok()) return {FP8MM_UNSUPPORTED, std::move(status.message)};
    if (count > 0) return {};
    return {
        FP8MM_UNSUPPORTED,
        "the SYCL runtime finds no device; install Intel's GPU driver (Level Zero or OpenCL), and check that "
        "ONEAPI_DEVICE_SELECTOR doesn't hide it"};
  }

  Status describe(int index, Device& device) const override {
    return guarded("describing the device", [&] {
      device = describe_device(index);
      xmx::mark_old_driver(device, all_devices()[index]);
    });
  }

  // The runtime keeps what it has compiled with the context, where a launch finds it.
  Status preload(const Device& device) const override {
    return guarded("compiling the kernels", [&] {
      const auto compile = [&](const Functions& functions) {
        sycl::get_kernel_bundle<sycl::bundle_state::executable>(default_context(device.index),
                                                                {all_devices()[device.index]}, functions);
      };
      compile(quantize_functions());
      compile(dequantize_functions());
      compile(transform_functions());
      compile(expert_functions());
      for (const Kernel* kernel : table_) {
        if (kernel->runs_on(device)) compile(static_cast<const SyclKernel*>(kernel)->functions());
      }
      default_queue(device.index);
    });
  }

  std::span<const Kernel* const> kernels() const override { return table_; }

  Status run(const Pass& pass, const Device& device, void* stream) const override {
    return guarded("enqueuing a pass", [&] {
      Queue queue(device, stream);
      queue.check_arrays(pass);
      std::visit([&](const auto& job) { enqueue(job, device, queue); }, pass);
    });
  }

 private:
  std::vector<const Kernel*> table_;
};

}  // namespace
}  // namespace fp8mm::intel

const fp8mm::Backend* fp8mm_plugin(const char* version) {
  return fp8mm::gpu::backend_for<fp8mm::intel::SyclBackend>(version);
}

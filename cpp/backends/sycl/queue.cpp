#include "backends/sycl/queue.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace fp8mm::intel {
namespace {

// The device itself, or the one that it is a part of.
sycl::device root_of(sycl::device device) {
  while (device.get_info<sycl::info::device::partition_type_property>() !=
         sycl::info::partition_property::no_partition) {
    device = device.get_info<sycl::info::device::parent_device>();
  }
  return device;
}

bool is_on(const sycl::device& device, int index) {
  return device == all_devices()[index] || root_of(device) == all_devices()[index];
}

std::string label(const sycl::device& device) {
  const auto& devices = all_devices();
  const auto found = std::ranges::find(devices, root_of(device));
  return found == devices.end() ? device.get_info<sycl::info::device::name>()
                                : concat("sycl:", found - devices.begin());
}

}  // namespace

Queue::Queue(const Device& device, void* stream)
    : index_(device.index),
      null_stream_(!stream),
      queue_(stream ? *static_cast<sycl::queue*>(stream) : default_queue(device.index)),
      context_(queue_.get_context()) {
  if (is_on(queue_.get_device(), index_)) return;
  fail_invalid("stream is a queue of ", label(queue_.get_device()), ", but device is sycl:", index_,
               "; pass a queue of that device");
}

// An array without elements may have any pointer.

void Queue::check_arrays(Gemm gemm) const {
  if (gemm.k == 0) gemm.a = gemm.b = gemm.a_meta = gemm.b_meta = {};
  gemm.for_each_array([&](const char* name, const Matrix& array) { check(name, array); });
  if (gemm.scratch) check("scratch", {gemm.scratch, FP8MM_UINT8, 0, 1});
}

void Queue::check_arrays(Pass pass) const {
  if (auto* job = std::get_if<Quantize>(&pass)) {
    if (job->rows == 0 || job->cols == 0) job->x = job->q = job->meta = job->norm.weight = {};
    if (job->meta.type) check("values", job->q);
  }
  std::visit(
      [&](auto& job) {
        job.for_each_array([&](const char* name, const Matrix& array) { check(name, array); });
      },
      pass);
}

bool Queue::is_host_memory(const void* pointer) const {
  return sycl::get_pointer_type(pointer, context_) == sycl::usm::alloc::host;
}

void Queue::fence() {
  if (!queue_.is_in_order()) queue_.ext_oneapi_submit_barrier();
  fenced_ = true;
}

void Queue::check(const char* name, const Matrix& array) const {
  if (!array.type) return;
  const sycl::usm::alloc kind = sycl::get_pointer_type(array.data, context_);
  if (kind == sycl::usm::alloc::unknown) {
    if (context_ != default_context(index_) &&
        sycl::get_pointer_type(array.data, default_context(index_)) != sycl::usm::alloc::unknown) {
      fail_invalid(name, " is memory of the default context, but stream is a queue of another context; ",
                   "pass a queue of the context that allocated it");
    }
    fail_invalid(name,
                 " is not USM memory of the queue's context, so it is the host's or another context's; ",
                 "allocate it with sycl::malloc_device on the queue that you pass as stream");
  }
  if (kind != sycl::usm::alloc::device) return;
  const sycl::device owner = sycl::get_pointer_device(array.data, context_);
  if (is_on(owner, index_)) return;
  fail_invalid(name, " is memory of ", label(owner), ", but device is sycl:", index_,
               "; copy it there, or name that device");
}

}  // namespace fp8mm::intel

// The SYCL devices, numbered as DLPack's kDLOneAPI numbers them: by their place in
// sycl::device::get_devices().
#pragma once

#include <sycl/sycl.hpp>

#include "core/backend.hpp"

// The namespace is not fp8mm::sycl, which would hide ::sycl.
namespace fp8mm::intel {

// The sub-group size. Arc, Data Center Max and Battlemage all have only 16 and 32 in common, and 32 halves a
// lane's registers.
inline constexpr int kLanes = 16;

const std::vector<sycl::device>& all_devices();

// `architecture` is SYCL's name for an Intel GPU, such as "acm_g10", "pvc" or "bmg_g21", or else "gpu" or
// "cpu". `units` counts a GPU's Xe cores. Throws a Status for a device that can't run the kernels.
Device describe_device(int index);

// The default context of the device's platform, which torch, dpctl and a queue made without a context all
// use.
sycl::context default_context(int index);

// What a null stream stands for: an in-order queue on the default context.
sycl::queue default_queue(int index);

}  // namespace fp8mm::intel

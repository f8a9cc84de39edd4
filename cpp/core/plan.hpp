// A call's kernel: the forced one, the tuning file's or the cost model's, remembered for each thread.
#pragma once

#include "core/choice.hpp"
#include "core/devices.hpp"

namespace fp8mm {

// Reads a call's `kernel`, which may be null; the result's kernel is then null too.
Variant forced_variant(const Target& target, const char* name);

// For a problem that isn't empty. The result has accepted it.
Choice plan(const Target& target, const Gemm& gemm, Variant forced, size_t scratch_bytes);

}  // namespace fp8mm

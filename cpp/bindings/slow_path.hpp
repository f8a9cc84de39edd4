// Tells the caller, once in a process, that a large product on a GPU takes a general kernel.
#pragma once

#include "bindings/layer.hpp"

namespace fp8mm::bindings {

// The layer has a run selected, and has passed its scratch query.
void warn_of_slow_path(Caller& caller, const LinearLayer& layer);
void warn_of_slow_path(Caller& caller, const FeedForwardLayer& layer);

}  // namespace fp8mm::bindings

#pragma once

#include "core/backend.hpp"

namespace fp8mm {

// Opens a GPU back end's plug-in for good, or fails with the reason.
const Backend& open_plugin(fp8mm_backend backend);

}  // namespace fp8mm

#pragma once

#include "core/backend.hpp"

namespace fp8mm {

// Opens a GPU back end's plug-in, which is never closed, or throws the reason why it can't.
const Backend& open_plugin(fp8mm_backend backend);

}  // namespace fp8mm

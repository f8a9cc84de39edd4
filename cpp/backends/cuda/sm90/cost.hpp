// How long a launch takes.
#pragma once

#include <string_view>

#include "backends/cuda/sm90/plan.hpp"

namespace fp8mm::cuda::sm90 {

// How one kernel departs from the model that all share, as a factor on each part of its time.
struct Factors {
  double start = 1, multiplying = 1, loading = 1, finishing = 1;
  double groups = 1;  // This applies to the whole mainloop, if there are groups.
};

// A kernel that has not been fitted has factors of 1.
Factors factors_of(std::string_view kernel);

double microseconds(const Gemm& gemm, const Device& device, const Tile& tile, const Plan& plan,
                    const Factors& factors);

}  // namespace fp8mm::cuda::sm90

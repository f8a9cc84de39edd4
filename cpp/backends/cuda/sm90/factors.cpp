// Each kernel's fitted factors. benchmarks/costs/fit.py writes the table.
#include "backends/cuda/sm90/cost.hpp"

namespace fp8mm::cuda::sm90 {

Factors factors_of(std::string_view kernel) {
  static constexpr std::pair<std::string_view, Factors> kFitted[] = {
      {"sm90_block_128x128x128_accurate_any", {1.27, 1.04, 0.841, 1.24, 0.943}},
      {"sm90_block_128x128x128_accurate_swapped_any", {1.5, 1.23, 1.09, 1.43, 1.02}},
      {"sm90_block_128x160x128_accurate_e4m3", {0.894, 1.1, 0.722, 1.12, 0.958}},
      {"sm90_block_128x192x128_accurate_e4m3", {1.82, 1.05, 0.77, 0.979, 0.854}},
      {"sm90_block_128x224x128_accurate_e4m3", {0.996, 1.09, 0.859, 1.22, 1.07}},
      {"sm90_block_128x256x128_accurate_e4m3", {1.37, 1.08, 1.24, 1.14, 0.82}},
      {"sm90_block_128x96x128_accurate_e4m3", {1.18, 0.969, 1.21, 1.16, 1.01}},
      {"sm90_block_16x64x256_accurate_e4m3", {1.39, 0.608, 1.48, 0.628, 0.803}},
      {"sm90_block_16x64x512_accurate_e4m3", {0.918, 1.18, 1.34, 0.806, 0.812}},
      {"sm90_block_192x128x128_accurate_e4m3", {1.07, 1.18, 0.855, 0.869, 0.808}},
      {"sm90_block_32x64x256_accurate_any", {1.07, 1.05, 1.97, 0.804, 0.81}},
      {"sm90_block_64x128x128_accurate_e4m3", {0.847, 1.2, 1.08, 1.35, 0.974}},
      {"sm90_block_64x48x256_accurate_e4m3", {1.94, 0.911, 1.13, 0.842, 1.09}},
      {"sm90_block_64x64x128_accurate_e4m3", {1.29, 1.35, 1.17, 0.785, 0.825}},
      {"sm90_block_64x64x256_accurate_e4m3", {1.36, 1.05, 1.72, 0.877, 0.971}},
      {"sm90_block_64x96x256_accurate_e4m3", {1.26, 1.01, 1.19, 1.08, 1.01}},
      {"sm90_block_96x256x128_accurate_swapped_e4m3", {1.63, 1.06, 0.96, 1.37, 0.987}},
      {"sm90_dense_128x128x128_accurate_any", {0.341, 1.07, 0.619, 1.49, 0.946}},
      {"sm90_dense_128x128x128_fast_pingpong_e4m3", {0.821, 0.905, 0.568, 1.39, 1.09}},
      {"sm90_dense_128x192x128_accurate_e4m3", {1.01, 1.13, 0.774, 0.912, 1.02}},
      {"sm90_dense_128x224x128_accurate_swapped_e4m3", {0.643, 1.14, 0.813, 1.12, 1.06}},
      {"sm90_dense_128x224x128_fast_swapped_e4m3", {0.821, 1.18, 0.792, 1.14, 1.07}},
      {"sm90_dense_128x256x128_accurate_any", {0.332, 1.17, 0.712, 1.35, 1.03}},
      {"sm90_dense_128x256x128_fast_swapped_e4m3", {1.36, 1.27, 0.327, 0.955, 0.914}},
      {"sm90_dense_128x48x256_accurate_swapped_e4m3", {1.41, 0.894, 0.894, 0.591, 1.07}},
      {"sm90_dense_128x64x128_fast_e4m3", {1.2, 0.807, 1.12, 1.17, 1.08}},
      {"sm90_dense_128x64x256_accurate_e4m3", {1.38, 1.26, 0.937, 0.973, 0.995}},
      {"sm90_dense_128x80x128_fast_swapped_e4m3", {1.04, 0.711, 1.49, 1.16, 1.07}},
      {"sm90_dense_128x96x128_accurate_swapped_e4m3", {0.75, 0.988, 1.09, 1.09, 1.01}},
      {"sm90_dense_128x96x128_fast_swapped_e4m3", {0.579, 0.885, 1.4, 1.12, 1}},
      {"sm90_dense_160x128x128_accurate_e4m3", {0.503, 1.12, 0.577, 1.24, 0.959}},
      {"sm90_dense_160x128x128_fast_pingpong_e4m3", {0.673, 0.992, 0.434, 1.36, 0.947}},
      {"sm90_dense_16x64x256_accurate_e4m3", {1.07, 0.486, 1.59, 0.584, 0.813}},
      {"sm90_dense_16x64x512_accurate_e4m3", {0.731, 0.962, 1.19, 0.729, 0.763}},
      {"sm90_dense_192x128x128_accurate_e4m3", {0.516, 1.2, 0.605, 1.1, 0.963}},
      {"sm90_dense_192x128x128_fast_pingpong_e4m3", {1.37, 1.02, 0.604, 1.11, 1.14}},
      {"sm90_dense_192x64x128_fast_e4m3", {1.25, 1, 1.16, 1.12, 1.09}},
      {"sm90_dense_256x128x128_fast_e4m3", {0.568, 1.42, 0.916, 0.685, 1.03}},
      {"sm90_dense_256x64x128_fast_pingpong_e4m3", {1.16, 1.02, 1.14, 0.772, 0.998}},
      {"sm90_dense_32x128x128_accurate_e4m3", {1.05, 0.875, 1.74, 0.559, 0.872}},
      {"sm90_dense_32x64x256_accurate_any", {0.826, 0.719, 1.74, 0.853, 0.813}},
      {"sm90_dense_32x64x512_accurate_e4m3", {0.602, 0.808, 1.27, 1.02, 0.88}},
      {"sm90_dense_48x64x256_accurate_e4m3", {0.803, 0.789, 1.8, 0.799, 0.852}},
      {"sm90_dense_64x128x128_accurate_e4m3", {0.942, 0.966, 0.942, 1.08, 0.944}},
      {"sm90_dense_64x256x128_fast_pingpong_swapped_e4m3", {1.46, 0.982, 0.858, 0.877, 0.928}},
      {"sm90_dense_64x64x256_accurate_e4m3", {0.772, 1, 1.71, 0.752, 0.884}},
      {"sm90_dense_64x64x256_accurate_swapped_e4m3", {1.49, 0.875, 1.38, 0.647, 0.964}},
      {"sm90_dense_80x128x128_accurate_e4m3", {0.773, 0.926, 0.97, 1.33, 0.998}},
      {"sm90_dense_96x128x128_accurate_e4m3", {0.762, 0.989, 0.679, 1.2, 0.928}},
      {"sm90_dense_96x192x128_accurate_e4m3", {0.879, 0.986, 0.471, 1.05, 0.922}},
      {"sm90_dense_96x64x128_fast_e4m3", {1.47, 0.826, 1.23, 0.835, 1.03}},
      {"sm90_sparse_a_128x128x256_accurate_any", {1.22, 0.934, 1, 0.972, 1}},
      {"sm90_sparse_a_128x192x128_fast_e4m3", {1, 0.932, 1.07, 1.12, 1}},
      {"sm90_sparse_a_128x192x128_fast_pingpong_e4m3", {1.25, 0.924, 0.842, 1.26, 1}},
      {"sm90_sparse_a_128x256x128_fast_any", {0.967, 0.891, 0.972, 1.31, 1}},
      {"sm90_sparse_a_64x128x256_accurate_e4m3", {1.18, 1.18, 0.819, 0.978, 1}},
      {"sm90_sparse_b_128x128x256_accurate_any", {1.08, 0.956, 0.593, 1.04, 1}},
      {"sm90_sparse_b_16x64x512_accurate_e4m3", {0.787, 1.12, 1.87, 0.647, 1}},
      {"sm90_sparse_b_192x128x128_fast_pingpong_e4m3", {1.04, 0.931, 0.954, 1.32, 1}},
      {"sm90_sparse_b_256x128x128_fast_any", {1.16, 0.856, 0.89, 1.35, 1}},
      {"sm90_sparse_b_32x64x512_accurate_any", {1.02, 0.868, 1.29, 0.969, 1}},
      {"sm90_sparse_b_64x128x256_accurate_e4m3", {1.3, 0.979, 0.949, 0.974, 1}},
      {"sm90_sparse_b_64x64x256_accurate_e4m3", {1, 0.948, 1.9, 0.703, 1}},
  };
  for (const auto& [name, factors] : kFitted) {
    if (name == kernel) return factors;
  }
  return {};
}

}  // namespace fp8mm::cuda::sm90

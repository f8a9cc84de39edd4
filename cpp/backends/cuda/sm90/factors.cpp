// Each kernel's fitted factors. benchmarks/costs/fit.py writes the table.
#include "backends/cuda/sm90/cost.hpp"

namespace fp8mm::cuda::sm90 {

Factors factors_of(std::string_view kernel) {
  static constexpr std::pair<std::string_view, Factors> kFitted[] = {
      {"sm90_block_128x128x128_accurate_any", {1.17, 0.927, 0.791, 1.43, 0.897}},
      {"sm90_block_128x128x128_accurate_swapped_any", {1.13, 1.01, 0.781, 1.7, 0.983}},
      {"sm90_block_128x160x128_accurate_e4m3", {1.02, 1.01, 0.886, 1.31, 0.969}},
      {"sm90_block_128x192x128_accurate_e4m3", {1.49, 0.939, 0.843, 1.27, 0.918}},
      {"sm90_block_128x256x128_accurate_e4m3", {1.49, 0.956, 0.862, 1.39, 0.975}},
      {"sm90_block_128x64x128_accurate_e4m3", {0.915, 1.09, 0.786, 1.21, 0.957}},
      {"sm90_block_128x96x128_accurate_e4m3", {0.812, 0.978, 0.701, 1.36, 0.979}},
      {"sm90_block_16x64x256_accurate_e4m3", {0.955, 0.747, 1.18, 0.607, 0.863}},
      {"sm90_block_192x128x128_accurate_e4m3", {1.35, 0.96, 0.934, 1.2, 0.939}},
      {"sm90_block_32x64x256_accurate_any", {1.02, 0.862, 1.22, 0.594, 0.867}},
      {"sm90_block_64x128x128_accurate_e4m3", {0.582, 1.01, 1.24, 1.32, 0.891}},
      {"sm90_block_64x64x128_accurate_e4m3", {0.874, 0.853, 1.08, 0.809, 0.901}},
      {"sm90_block_64x64x256_accurate_e4m3", {0.84, 0.986, 1.22, 0.86, 1.01}},
      {"sm90_block_64x96x256_accurate_e4m3", {0.869, 1.07, 1.07, 0.888, 0.988}},
      {"sm90_dense_128x128x128_accurate_any", {0.722, 0.948, 0.922, 1.37, 0.998}},
      {"sm90_dense_128x128x128_fast_pingpong_e4m3", {0.784, 0.939, 0.906, 1.11, 1.1}},
      {"sm90_dense_128x192x128_accurate_e4m3", {0.993, 1.02, 0.888, 1.14, 1.02}},
      {"sm90_dense_128x192x128_fast_swapped_e4m3", {0.838, 1.12, 0.902, 1.07, 0.94}},
      {"sm90_dense_128x224x128_fast_swapped_e4m3", {0.699, 1.08, 0.762, 1.44, 1.01}},
      {"sm90_dense_128x256x128_accurate_any", {0.749, 1, 0.958, 1.66, 0.975}},
      {"sm90_dense_128x256x128_fast_swapped_e4m3", {1.05, 1.15, 0.921, 1.08, 0.976}},
      {"sm90_dense_128x64x128_fast_e4m3", {0.723, 0.85, 1.28, 0.946, 1.07}},
      {"sm90_dense_128x64x256_accurate_e4m3", {1, 1.13, 0.993, 0.908, 1.03}},
      {"sm90_dense_128x80x128_fast_swapped_e4m3", {0.88, 0.776, 0.987, 1.12, 1.1}},
      {"sm90_dense_128x96x128_accurate_swapped_e4m3", {0.8, 0.906, 0.933, 1.14, 1.05}},
      {"sm90_dense_128x96x128_fast_swapped_e4m3", {0.705, 0.858, 0.961, 1.18, 1.06}},
      {"sm90_dense_160x128x128_accurate_e4m3", {0.798, 1, 0.814, 1.27, 1}},
      {"sm90_dense_160x128x128_fast_pingpong_e4m3", {0.881, 0.985, 0.843, 1, 1.03}},
      {"sm90_dense_16x64x256_accurate_e4m3", {0.927, 0.742, 1.04, 0.337, 0.874}},
      {"sm90_dense_16x64x512_accurate_e4m3", {0.938, 0.778, 1.11, 0.364, 0.897}},
      {"sm90_dense_192x128x128_accurate_e4m3", {0.929, 1.04, 0.873, 1.05, 1.07}},
      {"sm90_dense_192x128x128_fast_pingpong_e4m3", {0.997, 1.05, 0.78, 0.94, 1.12}},
      {"sm90_dense_192x64x128_fast_e4m3", {0.681, 0.96, 1.1, 1.07, 1.09}},
      {"sm90_dense_256x128x128_fast_e4m3", {0.885, 1.2, 0.802, 0.966, 1}},
      {"sm90_dense_256x64x128_fast_pingpong_e4m3", {0.942, 1.05, 1.05, 0.635, 1.01}},
      {"sm90_dense_32x128x128_accurate_e4m3", {0.885, 0.903, 1.25, 0.435, 0.914}},
      {"sm90_dense_32x64x256_accurate_any", {0.846, 0.727, 1.09, 0.66, 0.875}},
      {"sm90_dense_64x128x128_accurate_e4m3", {0.787, 0.939, 1.1, 1.04, 1.03}},
      {"sm90_dense_64x256x128_fast_pingpong_swapped_e4m3", {1.38, 0.989, 1.36, 0.646, 0.988}},
      {"sm90_dense_64x64x256_accurate_e4m3", {0.73, 0.914, 1.12, 0.668, 0.954}},
      {"sm90_dense_80x128x128_accurate_e4m3", {0.791, 0.883, 1.1, 1.25, 0.965}},
      {"sm90_dense_96x128x128_accurate_e4m3", {0.795, 0.947, 0.941, 1.14, 0.978}},
      {"sm90_dense_96x192x128_accurate_e4m3", {0.951, 0.945, 0.963, 1.03, 0.956}},
      {"sm90_dense_96x64x128_fast_e4m3", {0.714, 0.749, 1.33, 0.869, 1.03}},
      {"sm90_sparse_a_128x128x256_accurate_any", {0.854, 0.897, 0.919, 1.42, 1}},
      {"sm90_sparse_a_128x192x128_fast_e4m3", {0.887, 0.897, 1.04, 1.55, 1}},
      {"sm90_sparse_a_128x256x128_fast_any", {1.04, 0.823, 0.992, 1.61, 1}},
      {"sm90_sparse_a_64x128x256_accurate_e4m3", {0.983, 1.1, 1.28, 0.809, 1}},
      {"sm90_sparse_b_128x128x256_accurate_any", {1.04, 0.991, 0.853, 1.11, 1}},
      {"sm90_sparse_b_16x64x512_accurate_e4m3", {0.703, 0.443, 2.23, 0.397, 1}},
      {"sm90_sparse_b_256x128x128_fast_any", {0.996, 0.849, 0.717, 1.31, 1}},
      {"sm90_sparse_b_32x64x512_accurate_any", {0.627, 0.941, 1.45, 0.911, 1}},
      {"sm90_sparse_b_64x128x256_accurate_e4m3", {0.916, 0.913, 1.15, 1.07, 1}},
      {"sm90_sparse_b_64x64x256_accurate_e4m3", {0.55, 1.11, 0.956, 0.888, 1}},
  };
  for (const auto& [name, factors] : kFitted) {
    if (name == kernel) return factors;
  }
  return {};
}

}  // namespace fp8mm::cuda::sm90

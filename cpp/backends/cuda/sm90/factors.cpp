// Each kernel's fitted factors. benchmarks/costs/fit.py writes the table.
#include "backends/cuda/sm90/cost.hpp"

namespace fp8mm::cuda::sm90 {

Factors factors_of(std::string_view kernel) {
  static constexpr std::pair<std::string_view, Factors> kFitted[] = {
      {"sm90_block_128x128x128_accurate_any", {1.3, 1.02, 0.742, 1.17, 0.869}},
      {"sm90_block_128x128x128_accurate_swapped_any", {1.36, 1.05, 0.821, 1.5, 0.92}},
      {"sm90_block_128x160x128_accurate_e4m3", {1.33, 1.07, 0.82, 1.12, 0.934}},
      {"sm90_block_128x192x128_accurate_e4m3", {1.39, 1.05, 0.978, 1.08, 0.9}},
      {"sm90_block_128x256x128_accurate_e4m3", {1.24, 1.02, 0.93, 1.23, 0.911}},
      {"sm90_block_128x64x128_accurate_e4m3", {0.764, 1.12, 0.78, 1.54, 0.956}},
      {"sm90_block_128x96x128_accurate_e4m3", {0.819, 1.11, 0.706, 1.48, 0.954}},
      {"sm90_block_16x64x256_accurate_e4m3", {0.985, 0.73, 1.56, 0.814, 0.883}},
      {"sm90_block_192x128x128_accurate_e4m3", {1.05, 1.09, 0.93, 1.03, 0.884}},
      {"sm90_block_32x64x256_accurate_any", {0.959, 1.12, 1.59, 0.837, 0.882}},
      {"sm90_block_64x128x128_accurate_e4m3", {0.835, 0.905, 1.11, 1.39, 0.876}},
      {"sm90_block_64x64x128_accurate_e4m3", {0.714, 1.12, 1.43, 1.02, 0.885}},
      {"sm90_block_64x64x256_accurate_e4m3", {0.904, 0.978, 0.968, 0.845, 1}},
      {"sm90_dense_128x128x128_accurate_any", {0.756, 0.965, 0.957, 1.33, 0.952}},
      {"sm90_dense_128x128x128_fast_pingpong_e4m3", {0.808, 0.94, 0.969, 1.23, 1}},
      {"sm90_dense_128x192x128_accurate_e4m3", {1.09, 1.05, 0.916, 1.06, 1.01}},
      {"sm90_dense_128x192x128_fast_swapped_e4m3", {0.851, 1.14, 0.992, 0.89, 0.949}},
      {"sm90_dense_128x224x128_fast_swapped_e4m3", {0.544, 1.1, 0.908, 1.17, 0.948}},
      {"sm90_dense_128x256x128_accurate_any", {0.966, 1.03, 1.02, 1.45, 1.04}},
      {"sm90_dense_128x256x128_fast_swapped_e4m3", {1.13, 1.16, 1.02, 0.905, 0.986}},
      {"sm90_dense_128x64x128_fast_e4m3", {0.848, 0.865, 1.2, 0.904, 1.11}},
      {"sm90_dense_128x64x256_accurate_e4m3", {1.03, 0.997, 0.897, 1.04, 1.08}},
      {"sm90_dense_128x80x128_fast_swapped_e4m3", {0.888, 0.812, 0.993, 1.02, 1.15}},
      {"sm90_dense_128x96x128_accurate_swapped_e4m3", {0.729, 0.891, 0.907, 1.23, 1.04}},
      {"sm90_dense_128x96x128_fast_swapped_e4m3", {0.758, 0.877, 0.946, 0.992, 1.07}},
      {"sm90_dense_160x128x128_accurate_e4m3", {0.82, 1.03, 0.88, 1.23, 1.08}},
      {"sm90_dense_160x128x128_fast_pingpong_e4m3", {0.798, 0.996, 0.936, 1.14, 1.09}},
      {"sm90_dense_16x64x256_accurate_e4m3", {1.03, 0.872, 1.07, 0.489, 0.858}},
      {"sm90_dense_16x64x512_accurate_e4m3", {1.16, 0.908, 0.717, 0.455, 0.848}},
      {"sm90_dense_192x128x128_accurate_e4m3", {1.02, 1.07, 0.927, 1.03, 1.08}},
      {"sm90_dense_192x128x128_fast_pingpong_e4m3", {0.982, 1.02, 0.836, 1.08, 1.08}},
      {"sm90_dense_192x64x128_fast_e4m3", {0.778, 0.962, 1.05, 1.05, 1.1}},
      {"sm90_dense_256x128x128_fast_e4m3", {0.907, 1.21, 0.918, 0.942, 0.933}},
      {"sm90_dense_256x64x128_fast_pingpong_e4m3", {0.701, 1.04, 1.08, 1, 0.993}},
      {"sm90_dense_32x128x128_accurate_e4m3", {0.905, 1.15, 1.18, 0.676, 0.926}},
      {"sm90_dense_32x64x256_accurate_any", {0.931, 1.04, 1.23, 0.76, 0.865}},
      {"sm90_dense_64x128x128_accurate_e4m3", {0.937, 0.937, 1.08, 1.14, 0.907}},
      {"sm90_dense_64x256x128_fast_pingpong_swapped_e4m3", {1.42, 0.998, 1.33, 0.681, 0.976}},
      {"sm90_dense_64x64x256_accurate_e4m3", {0.845, 1.13, 1.15, 0.682, 0.974}},
      {"sm90_dense_80x128x128_accurate_e4m3", {1.08, 0.937, 1.03, 1.12, 1}},
      {"sm90_dense_96x128x128_accurate_e4m3", {0.978, 0.943, 0.905, 1.2, 0.998}},
      {"sm90_dense_96x192x128_accurate_e4m3", {1.04, 0.967, 0.97, 1.01, 0.978}},
      {"sm90_dense_96x64x128_fast_e4m3", {0.816, 0.788, 1.18, 0.872, 1.12}},
      {"sm90_sparse_a_128x128x256_accurate_any", {1.11, 0.908, 1.06, 0.971, 1}},
      {"sm90_sparse_a_128x192x128_fast_e4m3", {0.992, 0.927, 1.08, 1.18, 1}},
      {"sm90_sparse_a_128x256x128_fast_any", {1.17, 0.851, 0.976, 1.14, 1}},
      {"sm90_sparse_a_64x128x256_accurate_e4m3", {0.845, 1.03, 0.807, 1.01, 1}},
      {"sm90_sparse_b_128x128x256_accurate_any", {0.888, 1.03, 0.829, 1.43, 1}},
      {"sm90_sparse_b_16x64x512_accurate_e4m3", {0.639, 0.891, 2.25, 0.833, 1}},
      {"sm90_sparse_b_256x128x128_fast_any", {0.886, 0.86, 1.01, 1.41, 1}},
      {"sm90_sparse_b_32x64x512_accurate_any", {0.713, 1.15, 1.41, 0.739, 1}},
      {"sm90_sparse_b_64x128x256_accurate_e4m3", {1.05, 0.99, 0.736, 1.05, 1}},
      {"sm90_sparse_b_64x64x256_accurate_e4m3", {0.577, 1.3, 0.944, 1.06, 1}},
  };
  for (const auto& [name, factors] : kFitted) {
    if (name == kernel) return factors;
  }
  return {};
}

}  // namespace fp8mm::cuda::sm90

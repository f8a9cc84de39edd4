// Each kernel's fitted factors. benchmarks/costs/fit.py writes the table.
#include "backends/cuda/sm90/cost.hpp"

namespace fp8mm::cuda::sm90 {

Factors factors_of(std::string_view kernel) {
  static constexpr std::pair<std::string_view, Factors> kFitted[] = {
      {"sm90_block_128x128x128_accurate_any", {1.02, 0.769, 1.11, 1.24, 0.892}},
      {"sm90_block_128x128x128_accurate_swapped_any", {1.35, 0.919, 0.626, 1.26, 0.985}},
      {"sm90_block_128x160x128_accurate_e4m3", {1.06, 0.799, 0.545, 1.13, 0.957}},
      {"sm90_block_128x192x128_accurate_e4m3", {1.54, 0.738, 0.391, 0.951, 0.914}},
      {"sm90_block_128x224x128_accurate_e4m3", {1.12, 0.818, 0.843, 1.26, 0.972}},
      {"sm90_block_128x256x128_accurate_e4m3", {1.68, 0.767, 1.54, 1.08, 0.894}},
      {"sm90_block_128x96x128_accurate_e4m3", {1.05, 0.892, 0.493, 1.03, 0.944}},
      {"sm90_block_16x64x256_accurate_e4m3", {1.02, 0.7, 2.17, 0.517, 0.837}},
      {"sm90_block_192x128x128_accurate_e4m3", {1.21, 0.807, 1.17, 1.08, 0.927}},
      {"sm90_block_32x64x256_accurate_any", {0.904, 0.811, 2.33, 0.787, 0.865}},
      {"sm90_block_64x128x128_accurate_e4m3", {0.917, 1.09, 1.71, 1.2, 0.883}},
      {"sm90_block_64x64x128_accurate_e4m3", {0.969, 0.912, 1.98, 0.685, 0.847}},
      {"sm90_block_64x64x256_accurate_e4m3", {1.13, 1.11, 1.61, 0.736, 0.929}},
      {"sm90_block_64x96x256_accurate_e4m3", {1.17, 1.06, 1.88, 0.831, 0.916}},
      {"sm90_dense_128x128x128_accurate_any", {0.773, 0.881, 0.327, 1.27, 0.953}},
      {"sm90_dense_128x128x128_fast_pingpong_e4m3", {0.991, 0.836, 0.391, 1.1, 1.05}},
      {"sm90_dense_128x192x128_accurate_e4m3", {1.01, 0.952, 0.355, 1.05, 0.924}},
      {"sm90_dense_128x224x128_accurate_swapped_e4m3", {0.76, 0.909, 0.822, 1.28, 0.97}},
      {"sm90_dense_128x224x128_fast_swapped_e4m3", {0.785, 0.969, 0.545, 1.27, 0.947}},
      {"sm90_dense_128x256x128_accurate_any", {0.809, 0.933, 0.826, 1.44, 0.976}},
      {"sm90_dense_128x256x128_fast_swapped_e4m3", {1.36, 1.04, 0.228, 0.858, 0.911}},
      {"sm90_dense_128x64x128_fast_e4m3", {0.848, 1.11, 1.66, 0.945, 1.08}},
      {"sm90_dense_128x64x256_accurate_e4m3", {1.04, 1.37, 1.23, 0.927, 0.997}},
      {"sm90_dense_128x80x128_fast_swapped_e4m3", {0.933, 0.798, 1.38, 1.03, 1.05}},
      {"sm90_dense_128x96x128_accurate_swapped_e4m3", {0.806, 0.891, 0.526, 1.04, 0.974}},
      {"sm90_dense_128x96x128_fast_swapped_e4m3", {0.737, 0.922, 0.58, 1.02, 1}},
      {"sm90_dense_160x128x128_accurate_e4m3", {0.8, 0.871, 0.282, 1.23, 0.951}},
      {"sm90_dense_160x128x128_fast_pingpong_e4m3", {1.16, 0.847, 0.364, 1.09, 0.979}},
      {"sm90_dense_16x64x256_accurate_e4m3", {0.921, 0.274, 2.35, 0.436, 0.826}},
      {"sm90_dense_16x64x512_accurate_e4m3", {0.883, 0.976, 1.96, 0.507, 0.816}},
      {"sm90_dense_192x128x128_accurate_e4m3", {0.927, 0.91, 0.349, 1.03, 0.981}},
      {"sm90_dense_192x128x128_fast_pingpong_e4m3", {1.31, 0.889, 0.362, 1.04, 1.06}},
      {"sm90_dense_192x64x128_fast_e4m3", {0.855, 1.33, 1.47, 1.08, 1.04}},
      {"sm90_dense_256x128x128_fast_e4m3", {0.884, 1.05, 0.685, 0.988, 0.933}},
      {"sm90_dense_256x64x128_fast_pingpong_e4m3", {1.08, 0.894, 1.29, 0.604, 1.05}},
      {"sm90_dense_32x128x128_accurate_e4m3", {0.793, 0.914, 2.2, 0.583, 0.906}},
      {"sm90_dense_32x64x256_accurate_any", {0.818, 0.692, 1.8, 0.635, 0.855}},
      {"sm90_dense_64x128x128_accurate_e4m3", {0.86, 0.968, 0.796, 1, 0.948}},
      {"sm90_dense_64x256x128_fast_pingpong_swapped_e4m3", {1.51, 0.86, 1.49, 0.681, 0.947}},
      {"sm90_dense_64x64x256_accurate_e4m3", {0.859, 0.998, 1.84, 0.549, 0.921}},
      {"sm90_dense_80x128x128_accurate_e4m3", {0.847, 0.864, 0.648, 1.23, 0.976}},
      {"sm90_dense_96x128x128_accurate_e4m3", {0.82, 0.884, 0.684, 1.1, 0.931}},
      {"sm90_dense_96x192x128_accurate_e4m3", {1.07, 0.894, 1.13, 0.966, 0.918}},
      {"sm90_dense_96x64x128_fast_e4m3", {0.952, 1.05, 1.8, 0.776, 0.994}},
      {"sm90_sparse_a_128x128x256_accurate_any", {0.951, 1.07, 1.8, 1.09, 1}},
      {"sm90_sparse_a_128x192x128_fast_e4m3", {0.786, 1.03, 1.88, 1.34, 1}},
      {"sm90_sparse_a_128x192x128_fast_pingpong_e4m3", {0.857, 1.09, 1.78, 1.38, 1}},
      {"sm90_sparse_a_128x256x128_fast_any", {0.848, 0.983, 1.49, 1.67, 1}},
      {"sm90_sparse_a_64x128x256_accurate_e4m3", {1.06, 1.3, 1.93, 0.928, 1}},
      {"sm90_sparse_b_128x128x256_accurate_any", {0.825, 1.07, 1.37, 1.45, 1}},
      {"sm90_sparse_b_16x64x512_accurate_e4m3", {0.906, 0.412, 2.73, 0.355, 1}},
      {"sm90_sparse_b_192x128x128_fast_pingpong_e4m3", {0.807, 1.09, 1.59, 1.57, 1}},
      {"sm90_sparse_b_256x128x128_fast_any", {0.595, 0.946, 1.23, 1.88, 1}},
      {"sm90_sparse_b_32x64x512_accurate_any", {0.881, 1.01, 2.29, 0.579, 1}},
      {"sm90_sparse_b_64x128x256_accurate_e4m3", {0.886, 1.14, 0.509, 1.19, 1}},
      {"sm90_sparse_b_64x64x256_accurate_e4m3", {0.777, 1.05, 1.65, 0.758, 1}},
  };
  for (const auto& [name, factors] : kFitted) {
    if (name == kernel) return factors;
  }
  return {};
}

}  // namespace fp8mm::cuda::sm90

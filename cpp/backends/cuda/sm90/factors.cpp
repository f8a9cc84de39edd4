// Each kernel's fitted factors. benchmarks/costs/fit.py writes the table.
#include "backends/cuda/sm90/cost.hpp"

namespace fp8mm::cuda::sm90 {

Factors factors_of(std::string_view kernel) {
  static constexpr std::pair<std::string_view, Factors> kFitted[] = {
      {"sm90_block_128x128x128_accurate_any", {1.14, 0.795, 0.821, 1.31, 0.9}},
      {"sm90_block_128x128x128_accurate_swapped_any", {1.42, 0.965, 1.06, 1.41, 0.993}},
      {"sm90_block_128x160x128_accurate_e4m3", {0.995, 0.829, 0.491, 1.2, 0.948}},
      {"sm90_block_128x192x128_accurate_e4m3", {1.48, 0.78, 0.484, 1.08, 0.892}},
      {"sm90_block_128x224x128_accurate_e4m3", {1.19, 0.849, 0.789, 1.3, 0.991}},
      {"sm90_block_128x256x128_accurate_e4m3", {1.55, 0.799, 1.57, 1.22, 0.856}},
      {"sm90_block_128x96x128_accurate_e4m3", {1.04, 0.852, 0.841, 1.15, 0.98}},
      {"sm90_block_16x64x256_accurate_e4m3", {1.06, 0.601, 2.45, 0.504, 0.816}},
      {"sm90_block_16x64x512_accurate_e4m3", {1.03, 1.25, 2.14, 0.64, 0.827}},
      {"sm90_block_192x128x128_accurate_e4m3", {1.21, 0.909, 0.653, 0.952, 0.86}},
      {"sm90_block_32x64x256_accurate_any", {0.932, 0.926, 2.59, 0.739, 0.811}},
      {"sm90_block_64x128x128_accurate_e4m3", {0.872, 1.13, 1.24, 1.29, 0.888}},
      {"sm90_block_64x48x256_accurate_e4m3", {1.37, 1.06, 1.63, 0.638, 1.11}},
      {"sm90_block_64x64x128_accurate_e4m3", {1.09, 1.06, 1.76, 0.63, 0.869}},
      {"sm90_block_64x64x256_accurate_e4m3", {1.17, 1.09, 1.88, 0.809, 0.972}},
      {"sm90_block_64x96x256_accurate_e4m3", {1.11, 1.09, 1.59, 0.982, 0.991}},
      {"sm90_block_96x256x128_accurate_swapped_e4m3", {1.71, 0.835, 0.71, 1.34, 0.99}},
      {"sm90_dense_128x128x128_accurate_any", {0.67, 0.922, 0.436, 1.39, 0.964}},
      {"sm90_dense_128x128x128_fast_pingpong_e4m3", {0.869, 0.857, 0.373, 1.33, 1.06}},
      {"sm90_dense_128x192x128_accurate_e4m3", {0.995, 1, 0.371, 1.03, 0.98}},
      {"sm90_dense_128x224x128_accurate_swapped_e4m3", {0.802, 0.957, 0.571, 1.3, 1.01}},
      {"sm90_dense_128x224x128_fast_swapped_e4m3", {0.855, 1.01, 0.626, 1.26, 1.01}},
      {"sm90_dense_128x256x128_accurate_any", {0.742, 0.969, 0.757, 1.48, 0.987}},
      {"sm90_dense_128x256x128_fast_swapped_e4m3", {1.15, 1.06, 0.315, 1.02, 0.93}},
      {"sm90_dense_128x48x256_accurate_swapped_e4m3", {1.11, 0.998, 0.431, 0.594, 1.14}},
      {"sm90_dense_128x64x128_fast_e4m3", {0.859, 1, 1.6, 1.07, 1.06}},
      {"sm90_dense_128x64x256_accurate_e4m3", {1.01, 1.4, 0.919, 1.06, 1}},
      {"sm90_dense_128x80x128_fast_swapped_e4m3", {0.884, 0.778, 1.31, 1.17, 1.06}},
      {"sm90_dense_128x96x128_accurate_swapped_e4m3", {0.776, 0.911, 0.967, 1.1, 0.997}},
      {"sm90_dense_128x96x128_fast_swapped_e4m3", {0.704, 0.909, 1.14, 1.09, 1}},
      {"sm90_dense_160x128x128_accurate_e4m3", {0.745, 0.927, 0.352, 1.26, 0.963}},
      {"sm90_dense_160x128x128_fast_pingpong_e4m3", {0.902, 0.893, 0.325, 1.34, 0.965}},
      {"sm90_dense_16x64x256_accurate_e4m3", {0.898, 0.362, 2.38, 0.457, 0.824}},
      {"sm90_dense_16x64x512_accurate_e4m3", {0.871, 0.983, 1.9, 0.558, 0.782}},
      {"sm90_dense_192x128x128_accurate_e4m3", {0.839, 0.969, 0.365, 1.07, 1}},
      {"sm90_dense_192x128x128_fast_pingpong_e4m3", {1.17, 0.911, 0.334, 1.18, 1.09}},
      {"sm90_dense_192x64x128_fast_e4m3", {0.855, 1.29, 1.31, 1.08, 1.07}},
      {"sm90_dense_256x128x128_fast_e4m3", {0.785, 1.14, 0.73, 0.82, 0.972}},
      {"sm90_dense_256x64x128_fast_pingpong_e4m3", {0.952, 0.878, 1.4, 0.828, 0.997}},
      {"sm90_dense_32x128x128_accurate_e4m3", {0.802, 0.786, 2.69, 0.577, 0.861}},
      {"sm90_dense_32x64x256_accurate_any", {0.795, 0.707, 2.19, 0.697, 0.832}},
      {"sm90_dense_32x64x512_accurate_e4m3", {0.837, 0.949, 1.7, 0.75, 0.842}},
      {"sm90_dense_48x64x256_accurate_e4m3", {0.81, 0.779, 2.01, 0.664, 0.902}},
      {"sm90_dense_64x128x128_accurate_e4m3", {0.832, 0.965, 1.05, 1.08, 0.938}},
      {"sm90_dense_64x256x128_fast_pingpong_swapped_e4m3", {1.32, 0.889, 1.19, 0.894, 0.947}},
      {"sm90_dense_64x64x256_accurate_e4m3", {0.765, 0.985, 2.13, 0.671, 0.889}},
      {"sm90_dense_64x64x256_accurate_swapped_e4m3", {1.07, 1.07, 1.5, 0.644, 0.963}},
      {"sm90_dense_80x128x128_accurate_e4m3", {0.778, 0.909, 0.823, 1.32, 0.981}},
      {"sm90_dense_96x128x128_accurate_e4m3", {0.772, 0.909, 0.717, 1.17, 0.946}},
      {"sm90_dense_96x192x128_accurate_e4m3", {0.923, 0.933, 0.462, 1.06, 0.93}},
      {"sm90_dense_96x64x128_fast_e4m3", {0.995, 1.12, 1.44, 0.793, 1.04}},
      {"sm90_sparse_a_128x128x256_accurate_any", {1.18, 1.07, 1.36, 0.986, 1}},
      {"sm90_sparse_a_128x192x128_fast_e4m3", {1.01, 1.04, 1.41, 1.2, 1}},
      {"sm90_sparse_a_128x192x128_fast_pingpong_e4m3", {1.12, 1.09, 0.971, 1.44, 1}},
      {"sm90_sparse_a_128x256x128_fast_any", {0.952, 0.975, 1.61, 1.44, 1}},
      {"sm90_sparse_a_64x128x256_accurate_e4m3", {0.984, 1.41, 1.54, 1.05, 1}},
      {"sm90_sparse_b_128x128x256_accurate_any", {1.11, 1.1, 0.38, 1, 1}},
      {"sm90_sparse_b_16x64x512_accurate_e4m3", {0.804, 0.635, 2.57, 0.594, 1}},
      {"sm90_sparse_b_192x128x128_fast_pingpong_e4m3", {1.09, 1.06, 0.86, 1.43, 1}},
      {"sm90_sparse_b_256x128x128_fast_any", {1.03, 0.988, 0.715, 1.31, 1}},
      {"sm90_sparse_b_32x64x512_accurate_any", {0.937, 0.819, 2.07, 0.722, 1}},
      {"sm90_sparse_b_64x128x256_accurate_e4m3", {1.08, 1.16, 1.07, 0.948, 1}},
      {"sm90_sparse_b_64x64x256_accurate_e4m3", {0.819, 1.12, 1.58, 0.674, 1}},
  };
  for (const auto& [name, factors] : kFitted) {
    if (name == kernel) return factors;
  }
  return {};
}

}  // namespace fp8mm::cuda::sm90

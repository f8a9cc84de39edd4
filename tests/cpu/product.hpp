// One GEMM of any kind, built from a description and checked against exact sums.
#pragma once

#include <functional>
#include <vector>

#include "arrays.hpp"

namespace fp8mm::check {

enum Sparse { kDense, kSparseA, kSparseB };

struct Product {
  int64_t m = 0, n = 0, k = 0;
  fp8mm_type a_type = FP8MM_E4M3, b_type = FP8MM_E4M3;
  int variant = 0;  // Picks the layouts and the float types.
  Block a_block = {}, b_block = {};
  int64_t batch = 1;
  std::vector<int64_t> group_sizes = {};  // One for each of the batch, or none.
  Sparse sparse = kDense;
  bool selective = false;
  bool masked = false, gathered = false;
  fp8mm_activation activation = FP8MM_NO_ACTIVATION;
  bool residual = false;  // In odd variants it is d itself.
};

// Gets the first matrix of a and of b, and must keep every sum exact in float32.
using Fill = std::function<void(Array& a, Array& b)>;

// Without `fill`, the operands are small integers. False if the kernel refuses the problem.
bool check_product(const Kernel& kernel, const Device& device, const Product& product, const Fill& fill = {});

}  // namespace fp8mm::check

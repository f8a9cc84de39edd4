// What sets a problem apart from a single product of dense FP8 matrices with row scales and a bias. A kernel
// lists the features that it takes, so it never meets one that it doesn't know.
#pragma once

#include "core/problem.hpp"

namespace fp8mm {

using Features = uint32_t;

enum Feature : Features {
  kBatch = 1 << 0,  // More than one pair of matrices, masked or not.
  kGroups = 1 << 1,
  kBlockScales = 1 << 2,  // A scale that covers neither rows nor the tensor.
  kSparseA = 1 << 3,
  kSparseB = 1 << 4,
  kSelective = 1 << 5,
  kWeightOnly = 1 << 6,  // a is multiplied as floats, in a product that isn't selective.
  kFp8Result = 1 << 7,   // The kernel finds d's scales.
  kSparseResult = 1 << 8,
  // Passes do the work of the rest, for a kernel that doesn't take them.
  kPrologue = 1 << 9,
  kActivation = 1 << 10,  // An activation of the output that isn't gated.
  kGate = 1 << 11,
  kResidual = 1 << 12,
  kMaskedGroups = 1 << 13,
  kGatheredRows = 1 << 14,
  kSaturation = 1 << 15,  // d is FP8 without scales.
};

// What a general kernel for FP8 operands has to take, so that every valid problem runs.
inline constexpr Features kGeneralFeatures = kBatch | kGroups | kBlockScales | kSparseA | kSparseB;

constexpr Features features_of(const Gemm& gemm) {
  const auto when = [](bool condition, Feature feature) { return condition ? Features{feature} : 0; };
  const fp8mm_activation activation = gemm.epilogue.activation;
  return when(gemm.a_batch() > 1, kBatch) | when(gemm.grouped(), kGroups) |
         when(!gemm.row_scaled(), kBlockScales) | when(gemm.a_meta.type || gemm.prologue.sparsify, kSparseA) |
         when(gemm.b_meta.type, kSparseB) | when(gemm.selective, kSelective) |
         when(is_float(gemm.a.type) && !gemm.prologue.format && !gemm.selective, kWeightOnly) |
         when(is_fp8(gemm.d.type), gemm.quantizes_d() ? kFp8Result : kSaturation) |
         when(gemm.epilogue.d_meta.type, kSparseResult) | when(gemm.prologue.present(), kPrologue) |
         when(activation, is_gated(activation) ? kGate : kActivation) |
         when(gemm.epilogue.residual.type, kResidual) | when(gemm.routing.masked, kMaskedGroups) |
         when(gemm.routing.a_rows.type, kGatheredRows);
}

}  // namespace fp8mm

// The one argument of a Hopper kernel.
#pragma once

#include <cuda.h>

#include "backends/cuda/sm90/plan.hpp"

namespace fp8mm::cuda::sm90 {

// A float for each row of an operand.
struct Vector {
  const void* data;
  fp8mm_type type;  // With 0, every value is `absent`.
  float absent;
  int64_t stride, batch_stride;
};

// An operand's scales along k. They are absent if the operand has row scales.
struct BlockScale {
  Matrix values;
  bool is_simple;  // The scales are float32, and either go by segment or have a row for each row of the tile.
  bool in_fours;   // They are simple, and each run of four along k is 16 aligned bytes.
};

struct Operand {
  int rows;
  int gate_rows;             // Half of the rows, if these are weights under a gate; otherwise 0.
  bool has_whole, has_tail;  // Which of its OperandMaps are encoded.
  bool batched;              // If false, the whole batch shares one matrix.
};

// Activations whose rows are gathered, and so aren't described to TMA.
struct Gathered {
  const uint8_t* data;
  const int32_t* rows;  // Where each row of the product comes from.
  uint32_t row_stride;
  int cols;
};

// A row of activations that the kernel quantises itself. The names are those of a Quantize.
struct Floats {
  static constexpr fp8mm_activation activation = FP8MM_NO_ACTIVATION;

  Matrix x;
  Norm norm;
  int cols;
  float amax_limit;
  bool power_of_two;
};

// TMA is slow to fill the part of a box that hangs over an edge, so a last, partial tile has a box of its
// own.
struct OperandMaps {
  CUtensorMap whole, tail;
};

// The usual epilogues, which have code of their own.
enum class Plain : uint8_t { kNone, kBFloat16, kBFloat16Residual, kBFloat16Swiglu, kHalf, kHalfResidual };

// The fields that the first loads need come first, because each line of the constant cache that is read is a
// miss.
struct Params {
  Operand a, b;
  bool d_mapped;        // d_map is set. Without it, threads write d at any strides.
  bool sums_are_final;  // There are no row scales and no bias, as is usual with block scales.
  Plain plain;
  int formats;  // 1 if a is e5m2, plus 2 if b is.
  fp8mm_activation activation;
  Plan plan;
  Matrix d, residual;  // These keep the caller's orientation, even in a transposed kernel.
  Vector a_scale, b_scale, bias;
  Matrix group_sizes;
  Gathered gathered;
  Floats floats;
  BlockScale activation_scale, weight_scale;
  int weight_block_rows;
  bool weight_scale_by_row;  // If false, the weights' scales go by segment.
  // The activations' scales are simple, and the weights' go by segment and are simple or absent.
  bool usual_block_scales;
  int scale_blocks;     // The blocks of scales along k.
  Matrix sparse_scale;  // The scales of 2:4 activations, if they change along k.
  Matrix d_scale, d_meta;
  const float* d_factor;  // May be null.
  OperandMaps a_maps, b_maps;
  CUtensorMap d_map, residual_map, meta_map;
};

// Keeps the parameters from one launch of a problem to the next, and describes an array to TMA again only if
// it has moved. Problems are oriented as the kernel sees them, and their operands fit TMA.
class ParamsBuilder {
 public:
  ParamsBuilder(const Gemm& gemm, const Tile& tile, const Plan& plan);

  // Takes this launch's pointers.
  Status update(const Gemm& gemm);
  const Params& params() const { return params_; }

 private:
  const Tile tile_;
  Params params_ = {};
  // The addresses for which the tensor maps were last encoded.
  const void *a_ = nullptr, *b_ = nullptr, *meta_ = nullptr, *d_ = nullptr, *residual_ = nullptr;
};

}  // namespace fp8mm::cuda::sm90

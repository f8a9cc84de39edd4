// The one list of what a call from Python or XLA may hold: its operations, its arrays and its options, each
// by name.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "bindings/array.hpp"

namespace fp8mm::bindings {

enum class Operation {
  kGemm,
  kLinear,
  kGrouped,
  kSelective,
  kFeedForward,
  kMoe,
  kQuantize,
  kSparsify,
  kDequantize,
  // These compute nothing.
  kExplain,
  kDescribe,
  kShape,
  kFloatShape,
};

// Indexed by Operation.
inline constexpr std::string_view kOperationNames[] = {
    "gemm",     "linear",     "grouped_linear", "selective_linear", "feed_forward", "moe",        "quantize",
    "sparsify", "dequantize", "explain",        "describe",         "shape",        "float_shape"};

// The parts of an operand, in this order from its first slot on. x has the first three.
enum Part { kValues, kScale, kMeta, kInputScale, kBias, kParts };

enum Slot {
  kX,
  kW = kMeta + 1,
  kDown = kW + static_cast<int>(kParts),
  kOut = kDown + static_cast<int>(kParts),
  kOutFactor,
  kResidual,
  kNormWeight,
  kGroupSizes,
  kExpertIds,
  kExpertWeights,
  kSlots
};

constexpr Slot slot_of(Slot operand, Part part) {
  return static_cast<Slot>(static_cast<int>(operand) + part);
}

// A slot has a name for each argument that can fill it, which its errors then use.
struct ArrayField {
  const char* name;
  Slot slot;
};

// What one scale covers of the last two dimensions. Zeros leave it to the scale's shape.
struct Block {
  int32_t rows = 0, cols = 0;
};

// How an operand is stored and, for a weight, how its input is quantised.
struct Form {
  bool is_sparse() const { return sparse_shape.rank > 0; }

  fp8mm_type format = 0;  // 0 for a layer's float x, or where the array's own type gives the format.
  Block block;
  bool transposed = false;
  Shape sparse_shape;
  uint32_t input_flags = 0;
  double input_amax_limit = 0;
};

// An option that a call leaves out has the value here.
struct Options {
  Form x, w, down;
  fp8mm_activation activation = 0, output_activation = 0;
  fp8mm_norm norm = {};  // The norm's weight is an array, and comes in its own slot.
  double amax_limit = 0;
  bool power_of_two = false, per_tensor = false;
  bool both = false;  // Quantises the transpose too.
  fp8mm_type out_type = 0;
  bool saturates = false;  // The call has an `out` that is FP8.
  uint32_t flags = 0;
  int32_t max_sms = 0;
  std::string kernel;
  Operation explained = Operation::kLinear;
};

enum class Kind { kNumber, kNumbers, kText };

// An option's value, in the member that its kind names. A double holds every integer that is used here.
struct Value {
  std::span<const double> numbers;
  std::string_view text;
};

// The most numbers that a value can have: a form's four, and a shape with one dimension too many, so that
// such a shape is noticed.
inline constexpr int kMostNumbers = 4 + kMaxRank + 1;

struct OptionField {
  const char* name;
  Kind kind;
  void (*set)(Options& options, Value value);
};

std::span<const ArrayField> array_fields();
std::span<const OptionField> option_fields();

// These fail on an unknown name.
Operation find_operation(std::string_view name);
const ArrayField& find_array(std::string_view name);

}  // namespace fp8mm::bindings

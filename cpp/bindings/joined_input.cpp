#include "bindings/joined_input.hpp"

#include <utility>

#include "bindings/failure.hpp"
#include "bindings/rows.hpp"

namespace fp8mm::bindings {
namespace {

// The quantised rows start on cache lines, which suits every kernel.
constexpr int64_t kAlignment = 128;

}  // namespace

JoinedInput::JoinedInput(const Array& floats, fp8mm_linear_args& args) : floats_(floats) {
  const fp8mm_weight& w = args.w;
  const bool fnuz = w.values.type == FP8MM_E4M3FNUZ || w.values.type == FP8MM_E5M2FNUZ;
  values = row_major(floats.name, floats.shape.with_cols(args.k), fnuz ? FP8MM_E4M3FNUZ : FP8MM_E4M3,
                     round_up(args.k, kAlignment));
  values.device = floats.device;
  args_.struct_size = sizeof args_;
  args_.device = args.device;
  args_.cols = args.k;
  args_.norm = std::exchange(args.norm, {});
  args_.activation = std::exchange(args.activation, 0);
  if (w.input_scale.type) {
    args_.flags = FP8MM_FIXED_SCALE;
    scale = {row_major("w.input_scale", values.shape.with_cols(1), w.input_scale.type, 0), kMatrix};
    scale.values.data = static_cast<char*>(std::exchange(args.w.input_scale, {}).data);
  } else {
    args_.flags = std::exchange(args.w.input_flags, 0);
    args_.amax_limit = std::exchange(args.w.input_amax_limit, 0);
    const Block block{1, w.scale.block_cols};
    const Shape shape = grid(values.shape, block);
    scale = {row_major("x's scale", shape, FP8MM_FLOAT32, shape.cols()), block};
  }
}

int64_t JoinedInput::value_bytes() const { return values.shape.rows() * round_up(args_.cols, kAlignment); }

size_t JoinedInput::bytes() const {
  return kAlignment + value_bytes() + (has_fixed_scale() ? 0 : scale.values.shape.elements() * sizeof(float));
}

void JoinedInput::fill(char* memory, void* stream) {
  values.data = memory + -reinterpret_cast<uintptr_t>(memory) % kAlignment;
  if (!has_fixed_scale()) scale.values.data = values.data + value_bytes();
  const Runs runs{&floats_, &values, &scale.values};
  args_.stream = stream;
  args_.rows = runs.rows();
  for (int64_t run = 0; run < runs.count(); ++run) {
    args_.x = runs.matrix(floats_, run);
    args_.q = runs.matrix(values, run);
    args_.scale = runs.scale(scale, run);
    check(fp8mm_quantize(&args_));
  }
}

}  // namespace fp8mm::bindings

#include "inputs.hpp"

#include "check.hpp"
#include "core/numerics.hpp"
#include "place.hpp"

namespace {

void fill_row(Inputs& inputs, int row, Random& random) {
  for (int group = 0; group < Inputs::kCols / 4; ++group) {
    const int first = random.between(0, 2), second = random.between(first + 1, 3);
    inputs.meta[group / 32][row][group % 32 / 2] |= (first | second << 2) << group % 2 * 4;
    int kept = 2 * group;
    for (const int col : {4 * group + first, 4 * group + second}) {
      inputs.floats[row][col] = inputs.values[row][col] = random.between(1, 3);
      inputs.kept[row][kept++] = inputs.columns[col][row] = inputs.codes[row][col] =
          fp8mm::encode(inputs.floats[row][col], fp8mm::format_of(FP8MM_E4M3));
    }
  }
  for (float& scale : inputs.block_scales[row]) scale = random.pick({0.5f, 1.0f, 2.0f});
  inputs.scales[row] = random.pick({0.5f, 1.0f, 2.0f});
  inputs.bias[row] = random.between(1, 100);
  inputs.group_sizes[row] = random.between(0, 24);
  for (int32_t& id : inputs.expert_ids[row]) id = random.between(-1, Inputs::kExperts);
}

}  // namespace

const Inputs& host_inputs() {
  static const Inputs* const made = [] {
    static Inputs inputs;
    inputs.one = 1;
    Random random(0);
    for (int row = 0; row < Inputs::kRows; ++row) fill_row(inputs, row, random);
    return &inputs;
  }();
  return *made;
}

const Inputs& device_inputs() {
  static const Inputs* const uploaded = [] {
    void* memory = place::allocate(sizeof(Inputs));
    place::copy_and_wait(memory, &host_inputs(), sizeof(Inputs), nullptr);
    return static_cast<const Inputs*>(memory);
  }();
  return *uploaded;
}

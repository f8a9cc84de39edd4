#include "bindings/schema.hpp"

#include <algorithm>

#include "bindings/failure.hpp"

namespace fp8mm::bindings {
namespace {

constexpr ArrayField kArrays[] = {// An operation's input.
                                  {"x", kX},
                                  {"x.scale", slot_of(kX, kScale)},
                                  {"x.meta", slot_of(kX, kMeta)},
                                  {"a", kX},
                                  {"a_scale", slot_of(kX, kScale)},
                                  {"q", kX},
                                  {"q.values", kX},
                                  {"q.scale", slot_of(kX, kScale)},
                                  {"q.meta", slot_of(kX, kMeta)},
                                  {"data", kX},
                                  {"values", kX},
                                  {"the array", kX},
                                  {"scale", slot_of(kX, kScale)},
                                  {"meta", slot_of(kX, kMeta)},
                                  // An operation's weights.
                                  {"w", kW},
                                  {"w.scale", slot_of(kW, kScale)},
                                  {"w.meta", slot_of(kW, kMeta)},
                                  {"w.input_scale", slot_of(kW, kInputScale)},
                                  {"bias", slot_of(kW, kBias)},
                                  {"b", kW},
                                  {"b_scale", slot_of(kW, kScale)},
                                  {"input_scale", slot_of(kW, kInputScale)},
                                  {"up", kW},
                                  {"up.scale", slot_of(kW, kScale)},
                                  {"up.meta", slot_of(kW, kMeta)},
                                  {"up.input_scale", slot_of(kW, kInputScale)},
                                  {"up_bias", slot_of(kW, kBias)},
                                  {"down", kDown},
                                  {"down.scale", slot_of(kDown, kScale)},
                                  {"down.meta", slot_of(kDown, kMeta)},
                                  {"down.input_scale", slot_of(kDown, kInputScale)},
                                  {"down_bias", slot_of(kDown, kBias)},
                                  // The rest.
                                  {"out", kOut},
                                  {"scale_result", kOutFactor},
                                  {"residual", kResidual},
                                  {"gradient", kResidual},
                                  {"norm.weight", kNormWeight},
                                  {"group_sizes", kGroupSizes},
                                  {"expert_ids", kExpertIds},
                                  {"expert_weights", kExpertWeights}};

// Sets the member at the end of a path of members.
template <auto... Members>
void set_number(Options& options, Value value) {
  auto& member = (options.*....*Members);
  member = static_cast<std::remove_reference_t<decltype(member)>>(value.numbers[0]);
}

// Reads a form from its numbers: the format, the block's rows and columns, whether the operand is transposed,
// and then, if it is 2:4, its shape.
template <Form Options::* Member>
void set_form(Options& options, Value value) {
  constexpr int kFields = 4;
  const int64_t rank = std::ssize(value.numbers) - kFields;
  if (rank < 0 || rank > kMaxRank) {
    unsupported("shape has ", rank, " dimensions, but fp8mm takes at most ", kMaxRank, "; reshape it");
  }
  const auto integer = [&](int index) { return static_cast<int32_t>(value.numbers[index]); };
  Form& form = options.*Member;
  form.format = integer(0);
  form.block = {integer(1), integer(2)};
  form.transposed = integer(3);
  form.sparse_shape.rank = static_cast<int>(rank);
  std::ranges::copy(value.numbers.subspan(kFields), form.sparse_shape.sizes);
}

constexpr OptionField kOptions[] = {
    {"x_form", Kind::kNumbers, set_form<&Options::x>},
    {"w_form", Kind::kNumbers, set_form<&Options::w>},
    {"w_input_flags", Kind::kNumber, set_number<&Options::w, &Form::input_flags>},
    {"w_input_amax_limit", Kind::kNumber, set_number<&Options::w, &Form::input_amax_limit>},
    {"down_form", Kind::kNumbers, set_form<&Options::down>},
    {"down_input_flags", Kind::kNumber, set_number<&Options::down, &Form::input_flags>},
    {"down_input_amax_limit", Kind::kNumber, set_number<&Options::down, &Form::input_amax_limit>},
    {"activation", Kind::kNumber, set_number<&Options::activation>},
    {"output_activation", Kind::kNumber, set_number<&Options::output_activation>},
    {"norm", Kind::kNumber, set_number<&Options::norm, &fp8mm_norm::kind>},
    {"eps", Kind::kNumber, set_number<&Options::norm, &fp8mm_norm::eps>},
    {"amax_limit", Kind::kNumber, set_number<&Options::amax_limit>},
    {"power_of_two", Kind::kNumber, set_number<&Options::power_of_two>},
    {"per_tensor", Kind::kNumber, set_number<&Options::per_tensor>},
    {"both", Kind::kNumber, set_number<&Options::both>},
    {"out_type", Kind::kNumber, set_number<&Options::out_type>},
    {"saturates", Kind::kNumber, set_number<&Options::saturates>},
    {"flags", Kind::kNumber, set_number<&Options::flags>},
    {"max_sms", Kind::kNumber, set_number<&Options::max_sms>},
    {"kernel", Kind::kText, [](Options& options, Value value) { options.kernel = value.text; }},
    {"explained", Kind::kText,
     [](Options& options, Value value) { options.explained = find_operation(value.text); }}};

}  // namespace

std::span<const ArrayField> array_fields() { return kArrays; }
std::span<const OptionField> option_fields() { return kOptions; }

Operation find_operation(std::string_view name) {
  const auto* found = std::ranges::find(kOperationNames, name);
  if (found == std::end(kOperationNames)) refuse_unknown(name);
  return static_cast<Operation>(found - kOperationNames);
}

const ArrayField& find_array(std::string_view name) {
  const auto* found = std::ranges::find(kArrays, name, &ArrayField::name);
  if (found == std::end(kArrays)) refuse_unknown(name);
  return *found;
}

}  // namespace fp8mm::bindings

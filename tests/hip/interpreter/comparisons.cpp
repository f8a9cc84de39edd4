// Scalar and vector comparisons, for each condition and type.
#include <cmath>

#include "interpreter/opcodes.hpp"

namespace interpreter {
namespace {

// A condition is the set of outcomes for which it holds.
constexpr int kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;
constexpr std::pair<const char*, int> kConditions[] = {
    {"lt", kLess},     {"le", kLess | kEqual},     {"eq", kEqual},
    {"gt", kGreater},  {"ge", kGreater | kEqual},  {"lg", kLess | kGreater},
    {"ne", ~kEqual},   {"neq", ~kEqual},           {"nlg", ~(kLess | kGreater)},
    {"nlt", ~kLess},   {"nle", ~(kLess | kEqual)}, {"ngt", ~kGreater},
    {"u", kUnordered}, {"o", ~kUnordered},         {"nge", ~(kGreater | kEqual)}};

template <class T>
bool holds(int condition, T a, T b) {
  return condition & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered);
}

template <class T>
void add_comparisons(Opcodes& table, const std::string& type) {
  for (const auto& [name, condition] : kConditions) {
    const std::string suffix = name + ("_" + type);
    table["v_cmp_" + suffix] = {[condition](Wave& wave, const Instruction& in) {
                                  const auto compare = [&](T a, T b) { return holds(condition, a, b); };
                                  wave.write_mask(
                                      in[0], map_lanes(compare, wave.read<T>(in[1]), wave.read<T>(in[2])));
                                },
                                kSdwa};
    if constexpr (std::is_integral_v<T> && sizeof(T) >= 4) {
      table["s_cmp_" + suffix] = {[condition](Wave& wave, const Instruction& in) {
        wave.scc = holds(condition, wave.scalar<T>(in[0]), wave.scalar<T>(in[1]));
      }};
    }
    if constexpr (std::is_integral_v<T> && sizeof(T) == 4) {
      table["s_cmpk_" + suffix] = {[condition](Wave& wave, const Instruction& in) {
        using Short = std::conditional_t<std::is_signed_v<T>, i16, u16>;
        wave.scc = holds<T>(condition, wave.scalar<T>(in[0]), wave.scalar<Short>(in[1]));
      }};
    }
  }
}

// The bits of `classes`: two kinds of NaN, then from minus infinity up to plus infinity.
template <class T, int kMantissaBits>
void compare_class(Wave& wave, const Instruction& in) {
  const auto is_in_class = [](T x, u32 classes) -> bool {
    if (x != x) return classes >> (as<u32>(x) >> (kMantissaBits - 1) & 1) & 1;
    const int size = __builtin_isinf(x) ? 3 : __builtin_isnormal(x) ? 2 : x != 0;
    return classes >> (std::signbit(float(x)) ? 5 - size : 6 + size) & 1;
  };
  wave.write_mask(in[0], map_lanes(is_in_class, wave.read<T>(in[1]), wave.read<u32>(in[2])));
}

}  // namespace

void add_comparison_opcodes(Opcodes& table) {
  add_comparisons<u16>(table, "u16");
  add_comparisons<i16>(table, "i16");
  add_comparisons<u32>(table, "u32");
  add_comparisons<i32>(table, "i32");
  add_comparisons<u64>(table, "u64");
  add_comparisons<i64>(table, "i64");
  add_comparisons<f16>(table, "f16");
  add_comparisons<float>(table, "f32");
  table["v_cmp_class_f32"] = {compare_class<float, 23>};
  table["v_cmp_class_f16"] = {compare_class<f16, 10>, kSdwa};
}

}  // namespace interpreter

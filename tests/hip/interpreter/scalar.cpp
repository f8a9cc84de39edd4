// Scalar arithmetic, and the flow of control.
#include <algorithm>

#include "interpreter/opcodes.hpp"

namespace interpreter {
namespace {

// `function` may set the condition code. The instructions that end in k take their result as a source too.
template <class Result, class... Sources>
Opcode scalar(Result (*function)(bool& scc, Sources...)) {
  return {[=](Wave& wave, const Instruction& in) {
    const size_t first = in.operands.size() - sizeof...(Sources);
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      wave.set_scalar(in[0], function(wave.scc, wave.scalar<Sources>(in[first + kIndex])...));
    }(std::index_sequence_for<Sources...>());
  }};
}

template <class T>
T nonzero(bool& scc, T value) {
  scc = value != 0;
  return value;
}

// The low half, with the condition code saying whether that is not the whole.
template <class T, class Wide>
T overflowing(bool& scc, Wide value) {
  scc = T(value) != value;
  return T(value);
}

template <class T>
T extract(T value, u32 field) {
  constexpr int kBits = 8 * sizeof(T);
  const int width = std::min<int>(field >> 16 & 0x7F, kBits);
  return width ? T(value >> field % kBits << (kBits - width)) >> (kBits - width) : 0;
}

template <class T>
void add_bit_opcodes(Opcodes& table) {
  using Signed = std::make_signed_t<T>;
  constexpr u32 kBits = 8 * sizeof(T);
  const std::string bits = std::to_string(kBits);
  const std::pair<std::string, T (*)(bool&, T, T)> logic[] = {
      {"s_and", [](bool& scc, T a, T b) { return nonzero(scc, a & b); }},
      {"s_or", [](bool& scc, T a, T b) { return nonzero(scc, a | b); }},
      {"s_nor", [](bool& scc, T a, T b) { return nonzero<T>(scc, ~(a | b)); }},
      {"s_xor", [](bool& scc, T a, T b) { return nonzero(scc, a ^ b); }},
      {"s_andn2", [](bool& scc, T a, T b) { return nonzero(scc, a & ~b); }},
      {"s_orn2", [](bool& scc, T a, T b) { return nonzero(scc, a | ~b); }}};
  for (const auto& [name, function] : logic) {
    table[name + "_b" + bits] = scalar(function);
    if constexpr (kBits == kLanes) {
      table[name + "_saveexec_b64"] = {[function](Wave& wave, const Instruction& in) {
        const u64 before = wave.exec();
        wave.set_pair(kExec, function(wave.scc, wave.scalar<u64>(in[1]), before));
        wave.set_scalar(in[0], before);
      }};
    }
  }
  table["s_mov_b" + bits] = scalar(+[](bool&, T a) { return a; });
  table["s_not_b" + bits] = scalar(+[](bool& scc, T a) { return nonzero<T>(scc, ~a); });
  table["s_cselect_b" + bits] = scalar(+[](bool& scc, T a, T b) { return scc ? a : b; });
  table["s_lshl_b" + bits] = scalar(+[](bool& scc, T a, u32 b) { return nonzero(scc, a << b % kBits); });
  table["s_lshr_b" + bits] = scalar(+[](bool& scc, T a, u32 b) { return nonzero(scc, a >> b % kBits); });
  table["s_ashr_i" + bits] = scalar(+[](bool& scc, Signed a, u32 b) { return nonzero(scc, a >> b % kBits); });
  table["s_bfe_u" + bits] = scalar(+[](bool& scc, T a, u32 b) { return nonzero(scc, extract(a, b)); });
  table["s_bfe_i" + bits] = scalar(+[](bool& scc, Signed a, u32 b) { return nonzero(scc, extract(a, b)); });
  table["s_bfm_b" + bits] =
      scalar(+[](bool&, u32 a, u32 b) { return ((T{1} << a % kBits) - 1) << b % kBits; });
  table["s_bcnt1_i32_b" + bits] = scalar(+[](bool& scc, T a) { return nonzero(scc, std::popcount(a)); });
  table["s_ff1_i32_b" + bits] = scalar(+[](bool&, T a) { return a ? std::countr_zero(a) : -1; });
  for (const T bit : {0, 1}) {
    table["s_bitcmp" + std::to_string(bit) + "_b" + bits] = {[bit](Wave& wave, const Instruction& in) {
      wave.scc = (wave.scalar<T>(in[0]) >> wave.scalar<u32>(in[1]) % kBits & 1) == bit;
    }};
  }
}

void add_arithmetic_opcodes(Opcodes& table) {
  table["s_movk_i32"] = scalar(+[](bool&, i16 a) { return i32{a}; });
  table["s_add_u32"] = scalar(+[](bool& scc, u32 a, u32 b) { return overflowing<u32>(scc, u64{a} + b); });
  table["s_sub_u32"] = scalar(+[](bool& scc, u32 a, u32 b) { return overflowing<u32>(scc, u64{a} - b); });
  table["s_addc_u32"] = scalar(+[](bool& c, u32 a, u32 b) { return overflowing<u32>(c, u64{a} + b + c); });
  table["s_subb_u32"] = scalar(+[](bool& c, u32 a, u32 b) { return overflowing<u32>(c, u64{a} - b - c); });
  table["s_add_i32"] = scalar(+[](bool& scc, i32 a, i32 b) { return overflowing<i32>(scc, i64{a} + b); });
  table["s_sub_i32"] = scalar(+[](bool& scc, i32 a, i32 b) { return overflowing<i32>(scc, i64{a} - b); });
  table["s_addk_i32"] = scalar(+[](bool& scc, i32 a, i16 b) { return overflowing<i32>(scc, i64{a} + b); });
  table["s_mul_i32"] = scalar(+[](bool&, u32 a, u32 b) { return a * b; });
  table["s_mulk_i32"] = scalar(+[](bool&, u32 a, i16 b) { return a * b; });
  table["s_mul_hi_u32"] = scalar(+[](bool&, u32 a, u32 b) { return u32(u64{a} * b >> 32); });
  table["s_mul_hi_i32"] = scalar(+[](bool&, i32 a, i32 b) { return i32(i64{a} * b >> 32); });
  table["s_min_i32"] = scalar(+[](bool& scc, i32 a, i32 b) { return (scc = a < b) ? a : b; });
  table["s_min_u32"] = scalar(+[](bool& scc, u32 a, u32 b) { return (scc = a < b) ? a : b; });
  table["s_max_i32"] = scalar(+[](bool& scc, i32 a, i32 b) { return (scc = a > b) ? a : b; });
  table["s_max_u32"] = scalar(+[](bool& scc, u32 a, u32 b) { return (scc = a > b) ? a : b; });
}

// Its operand counts words from the next instruction.
Opcode branch(bool (*taken)(const Wave&)) {
  return {
      [=](Wave& wave, const Instruction& in) { wave.pc += taken(wave) ? 4 * wave.scalar<i16>(in[0]) : 0; }};
}

void add_flow_opcodes(Opcodes& table) {
  table["s_branch"] = branch([](const Wave&) { return true; });
  table["s_cbranch_scc0"] = branch([](const Wave& wave) { return !wave.scc; });
  table["s_cbranch_scc1"] = branch([](const Wave& wave) { return wave.scc; });
  table["s_cbranch_vccz"] = branch([](const Wave& wave) { return wave.pair(kVcc) == 0; });
  table["s_cbranch_vccnz"] = branch([](const Wave& wave) { return wave.pair(kVcc) != 0; });
  table["s_cbranch_execz"] = branch([](const Wave& wave) { return wave.exec() == 0; });
  table["s_cbranch_execnz"] = branch([](const Wave& wave) { return wave.exec() != 0; });
  table["s_barrier"] = {[](Wave& wave, const Instruction&) { wave.state = Wave::kAtBarrier; }};
  table["s_endpgm"] = {[](Wave& wave, const Instruction&) { wave.state = Wave::kEnded; }};
  for (const char* timing : {"s_nop", "s_waitcnt"}) table[timing] = {[](Wave&, const Instruction&) {}};
}

}  // namespace

void add_scalar_opcodes(Opcodes& table) {
  add_bit_opcodes<u32>(table);
  add_bit_opcodes<u64>(table);
  add_arithmetic_opcodes(table);
  add_flow_opcodes(table);
}

}  // namespace interpreter

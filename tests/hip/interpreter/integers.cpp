// Vector instructions on integers and bits.
#include <algorithm>

#include "interpreter/opcodes.hpp"

namespace interpreter {
namespace {

u64 u24(u32 x) { return x & 0xFFFFFF; }
i64 i24(u32 x) { return i32(x << 8) >> 8; }

template <class T>
T extract(T value, u32 offset, u32 width) {
  const int unused = 32 - width % 32;
  return width % 32 ? T(value >> offset % 32 << unused) >> unused : 0;
}

// Each byte of `selectors` picks a byte of high:low, the sign of one of its halfwords, zeros or ones.
u32 permute(u32 high, u32 low, u32 selectors) {
  const u64 bytes = u64{high} << 32 | low;
  return as<u32>([&] {
    auto picks = as<std::array<uint8_t, 4>>(selectors);
    for (uint8_t& pick : picks) {
      pick = pick < 8 ? bytes >> 8 * pick : pick < 12 ? -(bytes >> (16 * (pick - 8) + 15) & 1) : -(pick > 12);
    }
    return picks;
  }());
}

void add(Wave& wave, const Instruction& in) {
  const auto sum = [&](u32 a, u32 b) { return in.clamp && a + b < a ? ~0u : a + b; };
  wave.write(in, map_lanes(sum, wave.read<u32>(in[1]), wave.read<u32>(in[2])));
}

void subtract(Wave& wave, const Instruction& in) {
  const auto difference = [&](u32 a, u32 b) { return in.clamp && a < b ? 0 : a - b; };
  wave.write(in, map_lanes(difference, wave.read<u32>(in[1]), wave.read<u32>(in[2])));
}

// Operands: the result, the carries out, two sources, and perhaps the carries in.
Opcode carrying(u64 (*function)(u64 a, u64 b, u64 carry)) {
  return {[=](Wave& wave, const Instruction& in) {
    const Lanes<u32> carries = bits_of(in.operands.size() > 4 ? wave.scalar<u64>(in[4]) : 0);
    const Lanes<u64> wide = map_lanes(function, wave.read<u32>(in[2]), wave.read<u32>(in[3]), carries);
    wave.write(in, map_lanes([](u64 x) { return u32(x); }, wide));
    wave.write_mask(in[1], map_lanes([](u64 x) { return x >> 32 != 0; }, wide));
  }};
}

template <class Factor, class Sum>
void multiply_add_wide(Wave& wave, const Instruction& in) {
  const auto wide = map_lanes([](Factor a, Factor b, Sum c) { return __int128{a} * b + c; },
                              wave.read<Factor>(in[2]), wave.read<Factor>(in[3]), wave.read<Sum>(in[4]));
  wave.write(in, map_lanes([](__int128 x) { return u64(x); }, wide));
  wave.write_mask(in[1], map_lanes([](__int128 x) { return bool(x >> 64 & 1); }, wide));
}

template <class T>
void add_ordering_opcodes(Opcodes& table, const std::string& type) {
  table["v_min_" + type] = lanewise(+[](T a, T b) { return std::min(a, b); });
  table["v_max_" + type] = lanewise(+[](T a, T b) { return std::max(a, b); });
  if constexpr (sizeof(T) == 2) {
    table["v_pk_max_" + type] = packed(+[](T a, T b) { return std::max(a, b); });
  } else {
    table["v_max3_" + type] = lanewise(+[](T a, T b, T c) { return std::max({a, b, c}); });
    table["v_min3_" + type] = lanewise(+[](T a, T b, T c) { return std::min({a, b, c}); });
    table["v_med3_" + type] =
        lanewise(+[](T a, T b, T c) { return std::clamp(c, std::min(a, b), std::max(a, b)); });
  }
}

void add_arithmetic_opcodes(Opcodes& table) {
  table["v_add_u16"] = lanewise(+[](u16 a, u16 b) { return u16(a + b); });
  table["v_add_u32"] = {add, kSdwa + std::string(" clamp")};
  table["v_sub_u32"] = {subtract, kSdwa + std::string(" clamp")};
  table["v_subrev_u32"] = lanewise(+[](u32 a, u32 b) { return b - a; });
  table["v_add3_u32"] = lanewise(+[](u32 a, u32 b, u32 c) { return a + b + c; });
  table["v_add_lshl_u32"] = lanewise(+[](u32 a, u32 b, u32 c) { return (a + b) << c % 32; });
  table["v_lshl_add_u32"] = lanewise(+[](u32 a, u32 b, u32 c) { return (a << b % 32) + c; });
  table["v_lshl_add_u64"] = lanewise(+[](u64 a, u32 b, u64 c) { return (a << b % 8) + c; });
  table["v_add_co_u32"] = table["v_addc_co_u32"] = carrying([](u64 a, u64 b, u64 c) { return a + b + c; });
  table["v_sub_co_u32"] = table["v_subb_co_u32"] = carrying([](u64 a, u64 b, u64 c) { return a - b - c; });
  table["v_subrev_co_u32"] = table["v_subbrev_co_u32"] =
      carrying([](u64 a, u64 b, u64 c) { return b - a - c; });
  table["v_mul_lo_u32"] = lanewise(+[](u32 a, u32 b) { return a * b; });
  table["v_mul_hi_u32"] = lanewise(+[](u32 a, u32 b) { return u32(u64{a} * b >> 32); });
  table["v_mul_u32_u24"] = lanewise(+[](u32 a, u32 b) { return u32(u24(a) * u24(b)); });
  table["v_mul_i32_i24"] = lanewise(+[](u32 a, u32 b) { return u32(i24(a) * i24(b)); });
  table["v_mad_u32_u24"] = lanewise(+[](u32 a, u32 b, u32 c) { return u32(u24(a) * u24(b) + c); });
  table["v_mad_i32_i24"] = lanewise(+[](u32 a, u32 b, u32 c) { return u32(i24(a) * i24(b) + c); });
  table["v_mad_u64_u32"] = {multiply_add_wide<u32, u64>};
  add_ordering_opcodes<u16>(table, "u16");
  add_ordering_opcodes<u32>(table, "u32");
  add_ordering_opcodes<i32>(table, "i32");
}

// bitop3 is a truth table, indexed by a bit of each source.
template <class T>
void truth_table(Wave& wave, const Instruction& in) {
  const auto look_up = [&](T a, T b, T c) {
    T result = 0;
    for (int row = 0; row < 8; ++row) {
      if (in.bitop3 >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  };
  wave.write(in, map_lanes(look_up, wave.read<T>(in[1]), wave.read<T>(in[2]), wave.read<T>(in[3])));
}

// op_sel picks a register of each source.
void join_registers(Wave& wave, const Instruction& in) {
  const auto join = [&](u64 a, u64 b) {
    return std::array{u32(a >> 32 * (in.op_sel & 1)), u32(b >> 16 * (in.op_sel & 2))};
  };
  wave.write(in, map_lanes(join, wave.read<u64>(in[1]), wave.read<u64>(in[2])));
}

void add_bit_opcodes(Opcodes& table) {
  for (const char* move : {"v_mov_b32", "v_accvgpr_read_b32", "v_accvgpr_write_b32"}) {
    table[move] = lanewise(+[](u32 a) { return a; });
  }
  table["v_mov_b64"] = lanewise(+[](u64 a) { return a; });
  table["v_pk_mov_b32"] = {join_registers, "op_sel"};
  table["v_not_b32"] = lanewise(+[](u32 a) { return ~a; });
  table["v_and_b32"] = lanewise(+[](u32 a, u32 b) { return a & b; });
  table["v_or_b32"] = lanewise(+[](u32 a, u32 b) { return a | b; });
  table["v_or3_b32"] = lanewise(+[](u32 a, u32 b, u32 c) { return a | b | c; });
  table["v_xor_b32"] = lanewise(+[](u32 a, u32 b) { return a ^ b; });
  table["v_and_or_b32"] = lanewise(+[](u32 a, u32 b, u32 c) { return (a & b) | c; });
  table["v_lshl_or_b32"] = lanewise(+[](u32 a, u32 b, u32 c) { return a << b % 32 | c; });
  table["v_bfi_b32"] = lanewise(+[](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); });
  table["v_bitop3_b32"] = {truth_table<u32>, "bitop3"};
  table["v_bitop3_b16"] = {truth_table<u16>, "bitop3"};
  table["v_lshlrev_b16"] = lanewise(+[](u16 a, u16 b) { return u16(b << a % 16); });
  table["v_lshrrev_b16"] = lanewise(+[](u16 a, u16 b) { return u16(b >> a % 16); });
  table["v_lshlrev_b32"] = lanewise(+[](u32 a, u32 b) { return b << a % 32; });
  table["v_lshrrev_b32"] = lanewise(+[](u32 a, u32 b) { return b >> a % 32; });
  table["v_ashrrev_i32"] = lanewise(+[](u32 a, i32 b) { return b >> a % 32; });
  table["v_lshlrev_b64"] = lanewise(+[](u32 a, u64 b) { return b << a % 64; });
  table["v_lshrrev_b64"] = lanewise(+[](u32 a, u64 b) { return b >> a % 64; });
  table["v_alignbit_b32"] = lanewise(+[](u32 a, u32 b, u32 c) { return u32((u64{a} << 32 | b) >> c % 32); });
  table["v_bfe_u32"] = lanewise(extract<u32>);
  table["v_perm_b32"] = lanewise(permute);
  table["v_bfrev_b32"] = lanewise(+[](u32 a) { return __builtin_bitreverse32(a); });
  table["v_ffbl_b32"] = lanewise(+[](u32 a) { return a ? std::countr_zero(a) : -1; });
  table["v_bcnt_u32_b32"] = lanewise(+[](u32 a, u32 b) { return std::popcount(a) + b; });
}

}  // namespace

void add_integer_opcodes(Opcodes& table) {
  add_arithmetic_opcodes(table);
  add_bit_opcodes(table);
}

}  // namespace interpreter

// Vector instructions on floats, and conversions. They round to nearest even and keep subnormals, as HIP
// kernels are set up to.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/numerics.hpp"
#include "interpreter/opcodes.hpp"

namespace interpreter {
namespace {

float fused(float a, float b, float c) { return std::fma(a, b, c); }
float smaller(float a, float b) { return a == b ? as<float>(as<u32>(a) | as<u32>(b)) : std::fmin(a, b); }
float larger(float a, float b) { return -smaller(-a, -b); }

float median(float a, float b, float c) {
  if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return smaller(smaller(a, b), c);
  return larger(smaller(a, b), smaller(larger(a, b), c));
}

template <class T>
T saturate(float x) {
  using Limits = std::numeric_limits<T>;
  return std::isnan(x) ? 0 : T(std::clamp<double>(x, Limits::min(), Limits::max()));
}

// Two floats to two codes, in the half of the result that op_sel names. What rounds past the format's range
// depends on a mode that isn't modelled, so kernels must clamp first.
Opcode to_fp8(fp8mm_type ocp, fp8mm_type fnuz) {
  return {[=](Wave& wave, const Instruction& in) {
            const fp8mm::Format format = fp8mm::format_of(wave.fnuz ? fnuz : ocp);
            const auto encode = [&](float x) -> u32 {
              return std::fabs(x) <= format.largest ? fp8mm::encode(x, format) : format.nan();
            };
            const auto insert = [&](u32 old, float a, float b) {
              const u32 codes = encode(a) | encode(b) << 8;
              return in.op_sel & 4 ? (old & 0xFFFF) | codes << 16 : (old & 0xFFFF0000) | codes;
            };
            wave.write(in, map_lanes(insert, wave.read<u32>(in[0]), wave.read<float>(in[1]),
                                     wave.read<float>(in[2])));
          },
          "op_sel"};
}

// op_sel_hi says which sources are float16, and op_sel which half those are.
void fused_mixed(Wave& wave, const Instruction& in) {
  const auto source = [&](int i) {
    Operand from = in[1 + i];
    if (!(in.op_sel_hi.value_or(0) >> i & 1)) return wave.read<float>(from);
    if (in.op_sel >> i & 1) from.field = {16, 16};
    return map_lanes([](f16 x) { return float(x); }, wave.read<f16>(from));
  };
  wave.write(in, map_lanes(fused, source(0), source(1), source(2)));
}

void add_arithmetic_opcodes(Opcodes& table) {
  table["v_add_f32"] = lanewise(+[](float a, float b) { return a + b; });
  table["v_sub_f32"] = lanewise(+[](float a, float b) { return a - b; });
  table["v_mul_f32"] = lanewise(+[](float a, float b) { return a * b; });
  table["v_fma_f32"] = table["v_fmamk_f32"] = table["v_fmaak_f32"] = lanewise(fused);
  table["v_fmac_f32"] = {[](Wave& wave, const Instruction& in) {
    wave.write(in,
               map_lanes(fused, wave.read<float>(in[1]), wave.read<float>(in[2]), wave.read<float>(in[0])));
  }};
  table["v_fma_mix_f32"] = {fused_mixed, "op_sel op_sel_hi"};
  table["v_pk_add_f32"] = packed(+[](float a, float b) { return a + b; });
  table["v_pk_mul_f32"] = packed(+[](float a, float b) { return a * b; });
  table["v_pk_fma_f32"] = packed(fused);
  table["v_min_f32"] = lanewise(smaller);
  table["v_max_f32"] = lanewise(larger);
  table["v_max3_f32"] = lanewise(+[](float a, float b, float c) { return larger(larger(a, b), c); });
  table["v_med3_f32"] = lanewise(median);
  table["v_trunc_f32"] = lanewise(+[](float a) { return std::trunc(a); });
  table["v_rcp_f32"] = table["v_rcp_iflag_f32"] = lanewise(+[](float a) { return 1 / a; });
  table["v_rsq_f32"] = lanewise(+[](float a) { return float(1 / std::sqrt(double{a})); });

  // These three are steps of one correctly rounded division. The last has both its operands, so it divides.
  table["v_div_scale_f32"] = {[](Wave& wave, const Instruction& in) {
    wave.write(in, wave.read<float>(in[2]));
    wave.write_mask(in[1], {});
  }};
  table["v_div_fmas_f32"] = lanewise(fused);
  table["v_div_fixup_f32"] =
      lanewise(+[](float, float divisor, float dividend) { return dividend / divisor; });
}

void add_conversion_opcodes(Opcodes& table) {
  table["v_cvt_f32_u32"] = lanewise(+[](u32 a) { return float(a); });
  table["v_cvt_f32_i32"] = lanewise(+[](i32 a) { return float(a); });
  table["v_cvt_f32_ubyte0"] = lanewise(+[](u32 a) { return float(a & 0xFF); });
  table["v_cvt_u32_f32"] = lanewise(saturate<u32>);
  table["v_cvt_f32_f16"] = lanewise(+[](f16 a) { return float(a); });
  table["v_cvt_f16_f32"] = lanewise(+[](float a) { return f16(a); });
  table["v_cvt_pk_f16_f32"] = lanewise(+[](float a, float b) { return std::array{f16(a), f16(b)}; });
  table["v_pack_b32_f16"] = lanewise(+[](f16 a, f16 b) { return std::array{a, b}; });
  table["v_cvt_pk_fp8_f32"] = to_fp8(FP8MM_E4M3, FP8MM_E4M3FNUZ);
  table["v_cvt_pk_bf8_f32"] = to_fp8(FP8MM_E5M2, FP8MM_E5M2FNUZ);
}

}  // namespace

void add_float_opcodes(Opcodes& table) {
  add_arithmetic_opcodes(table);
  add_conversion_opcodes(table);
}

}  // namespace interpreter

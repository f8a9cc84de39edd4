#include "backends/cpu/code_table.hpp"

#include "core/numerics.hpp"

namespace fp8mm::cpu {
namespace {

CodeTable tabulate(fp8mm_type type) {
  CodeTable table;
  for (int code = 0; code < 256; ++code) table.values[code] = decode(static_cast<uint8_t>(code), type);
  for (int code = 0; code < 128; ++code) {
    table.high[code] = static_cast<uint8_t>(to_bits(table.values[code]) >> 24);
    table.low[code] = static_cast<uint8_t>(to_bits(table.values[code]) >> 16);
  }
  return table;
}

}  // namespace

const CodeTable kCodeTables[4] = {tabulate(FP8MM_E4M3), tabulate(FP8MM_E5M2), tabulate(FP8MM_E4M3FNUZ),
                                  tabulate(FP8MM_E5M2FNUZ)};

}  // namespace fp8mm::cpu

// What an x86-64 CPU, and the operating system, let this process use.
#pragma once

namespace fp8mm::cpu {

bool has_avx2();    // With FMA and F16C.
bool has_avx512();  // F, BW, DQ, VL and VBMI.
bool has_avx512_bf16();
bool is_amd();

// Linux grants the tile registers only on request. Other systems aren't supported.
bool enable_amx();

}  // namespace fp8mm::cpu

// What an instruction set gives the drivers: functions on whole, contiguous, padded pieces. Threads,
// blocking, strides and ragged edges are the drivers' business.
//
// Each file in isa/ has its own compiler flags, and the linker keeps any one copy of an inline function. So
// those files run no code at load time, and call no inline function with external linkage (not even std::min)
// unless it is always inlined.
#pragma once

#include <cstdint>

#include "core/numerics.hpp"

namespace fp8mm::cpu {

// Every length that a micro-kernel sees is a multiple of this.
inline constexpr int kStep = 64;
inline constexpr int kCacheLine = 64;
// The most elements of a row that are staged at once, in buffers on the stack. No tile_k may exceed it.
inline constexpr int kPiece = 1024;

// Contiguous rows of FP8 codes. In InputRows they may be floats too.
struct Codes {
  const uint8_t* data;
  int64_t stride;  // In bytes.
  fp8mm_type type;
  uintptr_t next;  // Where the following call's rows probably start. Only for prefetching.
};

// Gains (rows_of_a.hpp) bring the largest magnitude of each row of a float a up to this power of two.
inline constexpr int kExponentOfA = 26;

// Rows of a to be packed. Floats, which are never float64, are multiplied by their row's gain. A kernel for
// bfloat16 packs one part of them: the leading bits of what the earlier parts have left.
struct InputRows {
  Codes rows;
  const float* gains;
  int part;
};

// sums[col * sums_stride + row] += the product of a's row and b's col.
struct Tile {
  const void* a;         // rows / step_m packed groups, one after the other.
  const void* packed_b;  // Used if the kernel has pack_b.
  Codes b;               // Used if it has no pack_b.
  int rows;              // A multiple of step_m, up to tile_m.
  int depth;             // Up to tile_k.
  float* sums;
  int64_t sums_stride;
  // For a kernel with adds_parts: a is the sum of this many parts, each part_bytes after the one before.
  int parts = 1;
  int64_t part_bytes = 0;
};

// Scales that change within a tile, after every `run` products. Those of the run that starts at k are
// a[k / kStep * a_pitch + row] and b[k / kStep * b_pitch + col].
struct RunScales {
  int run;  // A multiple of kStep.
  const float *a, *b;
  int a_pitch, b_pitch;
};

// One thread's speed, in elements per nanosecond. Unless a kernel says otherwise they were measured on an AMD
// Zen 1 at 2.5 GHz. Only the order of the estimates matters, and that carries over to other CPUs.
struct Rates {
  double products, a_codes, b_codes;
};

struct GemmKernel {
  const char* name;
  int tile_m, tile_n;
  int tile_k;        // k is always cut at multiples of tile_k, which fixes the order of every sum.
  int step_m;        // The rows of a that are packed together.
  int block_m;       // block_m x tile_k packed elements suit the L2 cache of the CPUs that run this kernel.
  int packed_bytes;  // The size of one packed element.
  Rates rates;
  void (*pack_a)(const InputRows& a, int depth, void* packed);  // Packs step_m rows.
  // Packs tile_n rows, each of which may take tile_k elements and a cache line. Null if b is decoded in
  // registers.
  void (*pack_b)(const Codes& b, int depth, void* packed);
  void (*multiply)(const Tile& tile);
  // Optional, for a kernel whose tiles do too little work to be cut at every change of scale.
  void (*multiply_runs)(const Tile& tile, const RunScales& scales) = nullptr;
  void (*enter)() = nullptr;  // enter and leave surround a run of calls to multiply on one thread.
  void (*leave)() = nullptr;
  bool needs_e4m3_b = false;
  bool adds_parts = false;  // If false, multiply is called once for each part of a.
  bool bounds_a = false;    // Gains must also bring large rows down to kExponentOfA.
};

// An array that the caller will read next, as long as the one being encoded. It is used only for prefetching.
struct Upcoming {
  uintptr_t address;
  int element_bytes;
};

// sums[col * sums_stride + row] += partial[col * partial_stride + row] * a_scales[row] * b_scales[col], and
// that partial sum becomes zero.
struct ScaledTile {
  float* partial;
  int partial_stride;
  int rows, cols;  // These need not be multiples of kStep.
  const float *a_scales, *b_scales;
  float* sums;
  int64_t sums_stride;
};

inline constexpr int kColumnsAtOnce = 4;

// sums[row * sums_stride + i] += a[row * a_stride + col] * b[col][i], for one col after the other.
struct Columns {
  const uint8_t* b[kColumnsAtOnce];
  uintptr_t next[kColumnsAtOnce];  // Later columns. Only for prefetching.
  fp8mm_type type;
  int count;  // The codes in each column.
  const float* a;
  int a_stride;
  int rows;  // It need not be a multiple of kStep.
  float* sums;
  int64_t sums_stride;
};

// The steps that all of an instruction set's kernels share. They agree with core/numerics.hpp bit for bit.
struct RowKernels {
  void (*widen)(const void* source, fp8mm_type type, int count, float* values);
  void (*narrow)(const float* values, int count, fp8mm_type type, void* target);
  // `ups` is read only under a gate. `residuals` may be null, and so may the `weights` of normalize.
  void (*finish)(fp8mm_activation activation, float* values, const float* ups, const float* residuals,
                 int count);
  void (*swiglu_gradient)(float* gates, const float* ups, const float* gradients, bool of_ups, int count);
  void (*normalize)(float* values, int count, float factor, const float* weights);
  float (*sum_squares)(const float* values, int count);
  void (*add_weighted)(float* sums, int count, float weight, const float* values);
  float (*amax)(const float* values, int count);
  void (*encode)(const float* values, int count, float scale, const Format& format, uint8_t* codes,
                 Upcoming upcoming);
  void (*decode)(const uint8_t* codes, fp8mm_type type, int count, float scale, float* values);
  void (*scale_sums)(float* sums, int count, float a_scale, const float* b_scales, const float* biases);
  void (*add_scaled)(const ScaledTile& tile);
  void (*add_columns)(const Columns& columns);
  // These two count dense elements, in multiples of 2 * kStep. The first moves the kept values to the front.
  void (*compress)(float* values, int count, uint8_t* meta);
  void (*expand)(const uint8_t* kept, const uint8_t* meta, int count, uint8_t* codes);
};

extern const RowKernels kPortableRows, kAvx2Rows, kAvx512Rows, kNeonRows;
extern const GemmKernel kPortableStream, kAvx2Stream, kAvx2ShiftStream, kAvx512Stream, kAvx512Bf16Stream,
    kNeonStream;
extern const GemmKernel kPortablePacked, kAvx2Packed, kAvx512Packed, kAvx512Bf16Packed, kAmxPacked,
    kNeonPacked;

}  // namespace fp8mm::cpu

// A CK kernel's tile, and the sizes that follow from it.
#pragma once

namespace fp8mm::hip::xdl {

inline constexpr int kWave = 64;            // The lanes in a wave.
inline constexpr int kMfma = 16;            // The rows and columns of d that one matrix instruction computes.
inline constexpr int kPacket = 16;          // The bytes of a row that a lane loads at once.
inline constexpr int kLdsBytes = 64 << 10;  // The LDS of a gfx942 compute unit; gfx950 has more.
inline constexpr int kScaleCols = 128;      // The width of the blocks whose scales may vary along k.

enum class Pipeline {
  kMemory,   // CK's v2: several steps of k are on their way from memory at once.
  kCompute,  // CK's v3: loads are spread between the matrix instructions.
  kBlocks    // Ours, which applies block scales to each step of k.
};

struct Tile {
  int m, n, k;
  int waves_m, waves_n;
  Pipeline pipeline;

  constexpr bool has_block_scales() const { return pipeline == Pipeline::kBlocks; }
  constexpr bool is_for_decode() const { return m <= 32; }  // Only such a tile can split k among blocks.
  constexpr int threads() const { return waves_m * waves_n * kWave; }
  // The matrix instructions that cover one wave's share of the tile.
  constexpr int repeats_m() const { return m / (waves_m * kMfma); }
  constexpr int repeats_n() const { return n / (waves_n * kMfma); }
  constexpr int step_bytes() const { return (m + n) * k; }
  // Two waves on each of a unit's four SIMDs hide each other's waits, if LDS holds their blocks.
  constexpr int waves_per_simd() const { return kLdsBytes / step_bytes() * waves_m * waves_n >= 8 ? 2 : 1; }
};

}  // namespace fp8mm::hip::xdl

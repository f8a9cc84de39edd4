// One matrix in every form that a call can read. Each call takes its operands from some rectangle of it.
// Its values are small integers and its scales powers of two, so every result is exact on every device.
#pragma once

#include <cstdint>

struct alignas(256) Inputs {
  static constexpr int kRows = 512, kCols = 512, kBlock = 128, kExperts = 4, kTop = 3;

  uint8_t values[kRows][kCols];  // Two of every four are 0, and the others from 1 to 3.
  float floats[kRows][kCols];
  uint8_t codes[kRows][kCols];  // e4m3, as are the next two.
  uint8_t columns[kCols][kRows];
  uint8_t kept[kRows][kCols / 2];
  uint8_t meta[kCols / kBlock][kRows][16];
  float block_scales[kRows][kCols / kBlock];
  float scales[kRows];
  float bias[kRows];
  int32_t group_sizes[kRows];
  int32_t expert_ids[kRows][kTop];  // From -1 to kExperts, so that some are dropped.
  float one;
};

// Up to this k, a product of two rows is a byte, and so exact in bfloat16.
inline constexpr int kMostShortK = 56;

inline int dot(const uint8_t* a, const uint8_t* b, int count) {
  int sum = 0;
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

const Inputs& host_inputs();
const Inputs& device_inputs();  // Only for its addresses.

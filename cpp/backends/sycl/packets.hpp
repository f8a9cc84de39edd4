// What a work-item moves at once in a pass over floats: eight neighbours in a row, which is one 16-byte
// access of a 16-bit type, and one byte of 2:4 metadata.
#pragma once

#include "backends/sycl/codes.hpp"
#include "core/epilogue.hpp"

namespace fp8mm::intel {

inline constexpr int kPacket = 8;

// Where a packet lies. `count` is the number of columns from `col` to the end of the area, so it may be more
// than eight, or negative.
struct Place {
  uint32_t row, col;
  int count;
};

struct Packet {
  float at[kPacket];

  // Moves each value one place down, and returns the first. A loop that uses this instead of an index can
  // stay rolled, with the packet in registers.
  float rotate(float last) {
    const float first = at[0];
#pragma unroll
    for (int i = 1; i < kPacket; ++i) at[i - 1] = at[i];
    at[kPacket - 1] = last;
    return first;
  }
};

struct Rectangle {
  uint32_t row, col, rows, cols;
};

// Calls body(place) for the packets that fall to one of `workers`. Neighbouring workers take neighbouring
// packets. A GPU divides slowly, so the loop steps the row and the column with a carry instead.
template <class Body>
void for_each_packet(const Rectangle& area, uint32_t worker, uint32_t workers, Body body) {
  const uint32_t across = (area.cols + kPacket - 1) / kPacket;
  if (across == 0) return;
  const uint32_t row_step = workers / across, step = workers % across;
  for (uint32_t row = worker / across, packet = worker % across; row < area.rows;) {
    const uint32_t col = packet * kPacket;
    body(Place{area.row + row, area.col + col, static_cast<int>(area.cols - col)});
    row += row_step;
    packet += step;
    if (packet >= across) packet -= across, ++row;
  }
}

// The address of a packet that can move as Words<4>, or null.
inline Words<4>* whole_packet(const Matrix& matrix, const Place& place) {
  if (place.count < kPacket || matrix.col_stride != 1) return nullptr;
  char* first =
      static_cast<char*>(matrix.data) + (place.row * matrix.row_stride + place.col) * bytes_of(matrix.type);
  return is_aligned_for<Words<4>>(first) ? reinterpret_cast<Words<4>*>(first) : nullptr;
}

// Zeros stand for the elements that don't exist.
inline Packet load_packet(const Matrix& matrix, const Place& place) {
  Packet packet = {};
  const Words<4>* whole = whole_packet(matrix, place);
  if (!whole) {
#pragma nounroll
    for (int i = 0; i < kPacket; ++i)
      packet.rotate(i < place.count ? load_float(matrix, place.row, place.col + i) : 0.0f);
  } else if (matrix.type == FP8MM_FLOAT32) {
    const Words<4> halves[] = {whole[0], whole[1]};
#pragma unroll
    for (int i = 0; i < kPacket; ++i) packet.at[i] = from_bits(halves[i / 4].at[i % 4]);
  } else {
    const Words<4> pairs = *whole;
#pragma unroll
    for (int i = 0; i < kPacket; ++i) packet.at[i] = to_float(pairs.at[i / 2] >> i % 2 * 16, matrix.type);
  }
  return packet;
}

inline void store_packet(Packet packet, const Matrix& matrix, const Place& place) {
  Words<4>* whole = whole_packet(matrix, place);
  if (!whole) {
#pragma nounroll
    for (int i = 0; i < kPacket; ++i) {
      const float value = packet.rotate(0.0f);
      if (i < place.count) store_float(matrix, place.row, place.col + i, value);
    }
  } else if (matrix.type == FP8MM_FLOAT32) {
    Words<4> halves[2];
#pragma unroll
    for (int i = 0; i < kPacket; ++i) halves[i / 4].at[i % 4] = to_bits(packet.at[i]);
    whole[0] = halves[0];
    whole[1] = halves[1];
  } else {
    Words<4> pairs = {};
#pragma unroll
    for (int i = 0; i < kPacket; ++i)
      pairs.at[i / 2] |= uint32_t{to_16_bits(packet.at[i], matrix.type)} << i % 2 * 16;
    *whole = pairs;
  }
}

// `residual` may be absent.
inline Packet add_residual(Packet packet, const Matrix& residual, const Place& place) {
  if (!residual.type) return packet;
  const Packet added = load_packet(residual, place);
#pragma unroll
  for (int i = 0; i < kPacket; ++i)
    packet.at[i] = finish(FP8MM_NO_ACTIVATION, packet.at[i], 0.0f, added.at[i]);
  return packet;
}

inline Packet repeat(float value) {
  Packet packet;
#pragma unroll
  for (float& each : packet.at) each = value;
  return packet;
}

// Each element's scale.
inline Packet load_scales(const Scale& scale, const Place& place) {
  Packet scales = repeat(load_scale(scale, place.row, place.col));
  if (scale.block_cols - place.col % scale.block_cols >= kPacket) return scales;
#pragma nounroll
  for (int i = 0; i < kPacket; ++i)
    scales.rotate(load_scale(scale, place.row, place.col + sycl::min(i, place.count - 1)));
  return scales;
}

}  // namespace fp8mm::intel

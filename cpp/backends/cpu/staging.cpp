#include "backends/cpu/staging.hpp"

#include <cstring>

#include "backends/cpu/simd/vectors.hpp"

namespace fp8mm::cpu {
namespace {

template <int kBytes>
void copy_each(const uint8_t* source, int64_t source_stride, uint8_t* target, int64_t target_stride,
               int count) {
  for (int i = 0; i < count; ++i) {
    std::memcpy(target + i * target_stride * kBytes, source + i * source_stride * kBytes, kBytes);
  }
}

void copy(const uint8_t* source, int64_t source_stride, uint8_t* target, int64_t target_stride, int count,
          int bytes) {
  if (source_stride == 1 && target_stride == 1) {
    std::memcpy(target, source, static_cast<size_t>(count) * bytes);
  } else {
    const auto copier = bytes == 1   ? copy_each<1>
                        : bytes == 2 ? copy_each<2>
                        : bytes == 4 ? copy_each<4>
                                     : copy_each<8>;
    copier(source, source_stride, target, target_stride, count);
  }
}

// Calls read(elements), with the range's elements contiguous and padded.
template <class Read>
void gather(const Vector& source, Range range, Read read) {
  if (source.stride == 1 && range.count == padded(range)) return read(address(source, range.first));
  alignas(kCacheLine) uint8_t buffer[kPiece * sizeof(double)];
  copy_padded(source, range, buffer);
  read(buffer);
}

template <class Write>
void scatter(const Vector& target, Range range, Write write) {
  if (target.stride == 1 && range.count == padded(range)) return write(address(target, range.first));
  alignas(kCacheLine) uint8_t buffer[kPiece * sizeof(double)];
  write(buffer);
  copy(buffer, 1, address(target, range.first), target.stride, range.count, bytes_of(target.type));
}

constexpr int kSquare = 16;

// Copies column-major codes to row-major. Both counts are multiples of kSquare.
void transpose_codes(const uint8_t* source, int64_t col_stride, int rows, int cols, uint8_t* target,
                     int64_t pitch) {
  typedef uint8_t Bytes __attribute__((vector_size(kSquare)));
  for (int col = 0; col < cols; col += kSquare) {
    for (int row = 0; row < rows; row += kSquare) {
      Bytes square[kSquare];
      FP8MM_UNROLL
      for (int i = 0; i < kSquare; ++i) square[i] = load<Bytes>(source + (col + i) * col_stride + row);
      transpose(square);
      FP8MM_UNROLL
      for (int i = 0; i < kSquare; ++i) store(target + (row + i) * pitch + col, square[i]);
    }
  }
}

}  // namespace

void copy_padded(const Vector& source, Range range, uint8_t* target) {
  const int bytes = bytes_of(source.type);
  copy(address(source, range.first), source.stride, target, 1, range.count, bytes);
  std::memset(target + range.count * bytes, 0, (padded(range) - range.count) * bytes);
}

void read_floats(const RowKernels& kernels, const Vector& source, Range range, float* values) {
  if (source.type == FP8MM_E8M0) {
    for (int i = 0; i < range.count; ++i) values[i] = decode_e8m0(*address(source, range.first + i));
    return std::fill(values + range.count, values + padded(range), 0.0f);
  }
  gather(source, range,
         [&](const uint8_t* from) { kernels.widen(from, source.type, padded(range), values); });
}

void write_floats(const RowKernels& kernels, const float* values, const Vector& target, Range range) {
  scatter(target, range, [&](uint8_t* to) { kernels.narrow(values, padded(range), target.type, to); });
}

void read_codes(const RowKernels& kernels, const Vector& source, Range range, float scale, float* values) {
  gather(source, range,
         [&](const uint8_t* from) { kernels.decode(from, source.type, padded(range), scale, values); });
}

void write_codes(const RowKernels& kernels, const float* values, float scale, const Vector& target,
                 Range range, Upcoming upcoming) {
  const Format format = format_of(target.type);
  scatter(target, range,
          [&](uint8_t* to) { kernels.encode(values, padded(range), scale, format, to, upcoming); });
}

float read_float(const RowKernels& kernels, const Vector& source, int64_t index) {
  if (source.type == FP8MM_FLOAT32) return load<float>(address(source, index));
  if (source.type == FP8MM_BFLOAT16) return from_bits(uint32_t{load<uint16_t>(address(source, index))} << 16);
  if (source.type == FP8MM_E8M0) return decode_e8m0(*address(source, index));
  float values[kStep];
  read_floats(kernels, source, {index, 1}, values);
  return values[0];
}

Codes stage_codes(const Matrix& matrix, Range rows, int row_step, Range cols, uint8_t* buffer) {
  const uint8_t* first = address(row_of(matrix, rows.first), cols.first);
  if (matrix.col_stride == 1 && (rows.count == row_step || rows.count % row_step == 0) &&
      cols.count == padded(cols)) {
    return {first, matrix.row_stride, matrix.type, reinterpret_cast<uintptr_t>(first)};
  }
  const int64_t pitch = padded(cols) + kCacheLine;
  const bool column_major = matrix.row_stride == 1 && matrix.col_stride != 1;
  const int square_rows = column_major ? rows.count / kSquare * kSquare : 0;
  const int square_cols = cols.count / kSquare * kSquare;
  if (square_rows > 0) transpose_codes(first, matrix.col_stride, square_rows, square_cols, buffer, pitch);
  for (int row = 0; row < rows.count; ++row) {
    const int done = row < square_rows ? square_cols : 0;
    uint8_t* target = buffer + row * pitch;
    copy(first + row * matrix.row_stride + done * matrix.col_stride, matrix.col_stride, target + done, 1,
         cols.count - done, 1);
    std::memset(target + cols.count, 0, padded(cols) - cols.count);
  }
  std::memset(buffer + rows.count * pitch, 0, (round_up(rows.count, row_step) - rows.count) * pitch);
  return {buffer, pitch, matrix.type, reinterpret_cast<uintptr_t>(buffer)};
}

}  // namespace fp8mm::cpu

#include "backends/cpu/rows_of_a.hpp"

#include <cstring>

#include "backends/cpu/scales.hpp"
#include "backends/cpu/sparse.hpp"

namespace fp8mm::cpu {

RowsOfA::Buffers::Buffers(MemoryLayout& layout, const Gemm& gemm, const GemmKernel& kernel, int task_m,
                          int packed_k)
    : task_m(task_m),
      part_bytes(int64_t{task_m} * packed_k * kernel.packed_bytes),
      packed(layout.reserve(parts_of_a(gemm, kernel) * part_bytes)),
      staged(layout.reserve(kernel.step_m * (kernel.tile_k * sizeof(float) + kCacheLine))),
      gains(layout.reserve(task_m * sizeof(float))),
      scales(layout.reserve(round_up(task_m, kStep) * sizeof(float))) {}

RowsOfA::RowsOfA(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& row_kernels,
                 const Buffers& buffers, uint8_t* memory)
    : gemm_(gemm),
      kernel_(kernel),
      row_kernels_(row_kernels),
      buffers_(buffers),
      packed_(memory + buffers.packed),
      staged_(memory + buffers.staged),
      gains_(reinterpret_cast<float*>(memory + buffers.gains)),
      scales_(reinterpret_cast<float*>(memory + buffers.scales)) {}

int64_t RowsOfA::source(int64_t row) const {
  return gemm_.routing.a_rows.type ? load_integer(gemm_.routing.a_rows, 0, row) : row;
}

void RowsOfA::start(Range rows) {
  rows_ = rows;
  if (is_float(gemm_.a.type)) {
    std::fill_n(gains_, round_up(rows.count, kernel_.step_m), 1.0f);
    for (int row = 0; row < rows.count; ++row) choose_gain(row);
  }
  if (scales_change_along_k(gemm_)) {
    std::fill_n(scales_, rows.count, 1.0f);
  } else {
    read_scales(0, scales_);
  }
}

// A gain below 1 could lose a row's smallest values, so only a kernel with bounds_a gets one.
void RowsOfA::choose_gain(int row) {
  const Vector values = row_of(gemm_.a, source(rows_.first + row));
  float amax = 0;
  for (int64_t k = 0; k < gemm_.k; k += kPiece) {
    alignas(kCacheLine) float piece[kPiece];
    const Range cols = part_of(all_of(gemm_.k), k, kPiece);
    read_floats(row_kernels_, values, cols, piece);
    amax = std::max(amax, row_kernels_.amax(piece, padded(cols)));
  }
  constexpr int kMost = kFloatBias - 1;
  const int exponent = static_cast<int>(to_bits(amax) >> kFloatMantissaBits) - kFloatBias;
  gains_[row] = power_of_two(std::clamp(kExponentOfA - exponent, kernel_.bounds_a ? -kMost : 0, kMost));
}

void RowsOfA::read_scales(int64_t k, float* values) const {
  if (is_float(gemm_.a.type)) {
    for (int row = 0; row < rows_.count; ++row) values[row] = 1 / gains_[row];
  } else if (gemm_.routing.a_rows.type) {
    for (int row = 0; row < rows_.count; ++row) {
      values[row] = scale_at(row_kernels_, gemm_.a_scale, source(rows_.first + row), k);
    }
  } else {
    return cpu::read_scales(row_kernels_, gemm_.a_scale, rows_, k, values);
  }
  std::fill(values + rows_.count, values + padded(rows_), 0.0f);
}

Codes RowsOfA::stage(Range rows, Range k) const {
  const Matrix& a = gemm_.a;
  if (gemm_.a_meta.type) return stage_sparse(row_kernels_, a, gemm_.a_meta, rows, kernel_.step_m, k, staged_);
  const bool consecutive = !gemm_.routing.a_rows.type || rows.count == 1;
  const int64_t first = source(rows.first);
  if (consecutive && is_fp8(a.type)) return stage_codes(a, {first, rows.count}, kernel_.step_m, k, staged_);
  const bool whole = rows.count == kernel_.step_m && k.count == padded(k);
  if (consecutive && whole && a.col_stride == 1 && a.type != FP8MM_FLOAT64) {
    return {address(row_of(a, first), k.first), a.row_stride * bytes_of(a.type), a.type, 0};
  }
  const fp8mm_type type = is_fp8(a.type) ? a.type : FP8MM_FLOAT32;
  const int64_t pitch = padded(k) * bytes_of(type) + kCacheLine;
  for (int row = 0; row < rows.count; ++row) {
    const Vector values = row_of(a, source(rows.first + row));
    uint8_t* const target = staged_ + row * pitch;
    is_fp8(type) ? copy_padded(values, k, target)
                 : read_floats(row_kernels_, values, k, reinterpret_cast<float*>(target));
  }
  std::memset(staged_ + rows.count * pitch, 0, (kernel_.step_m - rows.count) * pitch);
  return {staged_, pitch, type, 0};
}

void RowsOfA::pack(Stretch stretch) const {
  const int parts = parts_of_a(gemm_, kernel_);
  for (int row = 0; row < rows_.count; row += kernel_.step_m) {
    for (const Slice& slice : stretch) {
      Codes a = stage(part_of(rows_, row, kernel_.step_m), slice.k);
      aim_prefetch(a, kernel_.step_m, slice);
      for (int part = 0; part < parts; ++part) {
        kernel_.pack_a({a, gains_ + row, part}, padded(slice.k), packed(slice, row, part));
      }
    }
  }
}

}  // namespace fp8mm::cpu

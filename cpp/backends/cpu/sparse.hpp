// Between the 2:4 format and contiguous pieces. `cols` counts dense columns, from a multiple of kMetaCols.
#pragma once

#include "backends/cpu/staging.hpp"

namespace fp8mm::cpu {

// The dense columns that the format stores for this range.
inline int padded_sparse(Range cols) { return (cols.count + kMetaCols - 1) / kMetaCols * kMetaCols; }

// Where the range's kept elements are in a row of the values, padding included.
inline Range kept_of(Range cols) { return {cols.first / 2, padded_sparse(cols) / 2}; }

// Writes padded_sparse(cols) dense codes, all zero beyond the range whatever the format's padding holds.
void expand_row(const RowKernels& kernels, const Matrix& values, const Matrix& meta, int64_t row, Range cols,
                uint8_t* codes);

// As stage_codes, for a 2:4 matrix.
Codes stage_sparse(const RowKernels& kernels, const Matrix& values, const Matrix& meta, Range rows,
                   int row_step, Range cols, uint8_t* buffer);

// `bytes` holds the nibbles of padded_sparse(cols) columns.
void write_meta(const uint8_t* bytes, const Matrix& meta, int64_t row, Range cols);

// Fills the rows that pad the metadata of a [rows, cols] matrix.
void pad_meta(const Matrix& meta, int64_t rows, int64_t cols);

}  // namespace fp8mm::cpu

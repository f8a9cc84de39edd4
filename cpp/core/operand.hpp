// The checks on one array of a call.
#pragma once

#include "core/problem.hpp"

namespace fp8mm {

// A query reads no array, so its pointers may be null and say nothing about overlap.
enum class Purpose { kLaunch, kQuery };

enum class Elements { kFp8, kFloat, kFloat32 };

// An array that passed, with the strides that problem.hpp describes.
struct Operand {
  const char* name;
  Matrix matrix;
  int64_t rows, cols;
  uintptr_t begin, end;  // Its bytes lie within these; equal if it has none to check for overlap.
};

struct ScaleOperand {
  Operand values;
  bool per_tensor;

  Scale scale(bool is_output = false) const {
    return {values.matrix, is_output && per_tensor ? FP8MM_WHOLE : 1, FP8MM_WHOLE};
  }
};

void check_dimension(const char* name, int64_t size);

Operand check_matrix(const char* name, const fp8mm_matrix& given, Elements elements, int64_t rows,
                     int64_t cols, Purpose purpose);

// For the scale of a [rows, cols] matrix. Only an output has a tensor scale even where there are no rows.
ScaleOperand check_scale(const char* name, const fp8mm_scale& given, Elements elements, int64_t rows,
                         int64_t cols, Purpose purpose, bool is_output = false);

Operand check_scratch(void* scratch, size_t bytes);

}  // namespace fp8mm

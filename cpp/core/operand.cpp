#include "core/operand.hpp"

#include "core/errors.hpp"
#include "core/names.hpp"
#include "core/numerics.hpp"

namespace fp8mm {
namespace {

constexpr int64_t kMaxDimension = INT32_MAX;
// Beyond any address space, and low enough that sums over two arrays can't overflow.
constexpr int64_t kMaxSpan = int64_t{1} << 60;

bool is_one_of(fp8mm_type type, Elements elements) {
  if (elements == Elements::kFloat32) return type == FP8MM_FLOAT32;
  return elements == Elements::kFp8 ? is_fp8(type) : is_float(type);
}

[[noreturn, gnu::cold]] void refuse_type(const char* name, fp8mm_type type, Elements elements) {
  const bool known = is_fp8(type) || is_float(type);
  const std::string actual =
      known ? concat(" is ", kTypeNames[type]) : concat(" has the unknown type ", type);
  if (elements == Elements::kFp8) {
    fail_invalid(name, actual, ", but must be FP8: e4m3, e5m2, e4m3fnuz or e5m2fnuz");
  }
  if (elements == Elements::kFloat) fail_invalid(name, actual, ", but must be bfloat16, float16 or float32");
  fail_invalid(name, actual, ", but must be float32 when it is an output");
}

[[noreturn, gnu::cold]] void refuse_strides(const char* name, const fp8mm_matrix& given, int64_t rows,
                                            int64_t cols) {
  fail_invalid(name, " is [", rows, ", ", cols, "] with the strides (", given.row_stride, ", ",
               given.col_stride,
               "), which reach outside the address space; give its real strides, counted in elements");
}

}  // namespace

void check_dimension(const char* name, int64_t size) {
  if (size < 0 || size > kMaxDimension)
    fail_invalid(name, " is ", size, ", but must be from 0 to ", kMaxDimension);
}

Operand check_matrix(const char* name, const fp8mm_matrix& given, Elements elements, int64_t rows,
                     int64_t cols, Purpose purpose) {
  if (!is_one_of(given.type, elements)) refuse_type(name, given.type, elements);
  if (given.reserved != 0) fail_invalid(name, " has ", given.reserved, " in its reserved field; set it to 0");
  if (rows == 0 || cols == 0) return {name, {given.data, given.type, 0, 1}, rows, cols, 0, 0};

  const Matrix matrix{given.data, given.type, rows == 1 ? 0 : given.row_stride,
                      cols == 1 ? 1 : given.col_stride};
  const uintptr_t address = reinterpret_cast<uintptr_t>(given.data), element = bytes_of(given.type);
  if (address == 0 && purpose == Purpose::kLaunch) {
    fail_invalid(name, " has a NULL pointer, but is [", rows, ", ", cols,
                 "]; only an empty array may be NULL");
  }
  if (const uintptr_t excess = address & (element - 1)) {
    fail_invalid(name, " has an address of ", excess, " modulo ", element, ", but ", kTypeNames[given.type],
                 " must be aligned to ", element, " bytes; pass an aligned copy");
  }
  uintptr_t below = 0, above = element;
  const auto extend = [&](int64_t size, int64_t stride) {
    int64_t bytes;
    if (__builtin_mul_overflow((size - 1) * bytes_of(given.type), stride, &bytes) || bytes > kMaxSpan ||
        bytes < -kMaxSpan) {
      refuse_strides(name, given, rows, cols);
    }
    if (bytes < 0) below -= bytes;
    if (bytes > 0) above += bytes;
  };
  extend(rows, matrix.row_stride);
  extend(cols, matrix.col_stride);
  if (purpose == Purpose::kQuery) return {name, matrix, rows, cols, 0, 0};
  if (below >= address || above > UINTPTR_MAX - address) refuse_strides(name, given, rows, cols);
  return {name, matrix, rows, cols, address - below, address + above};
}

ScaleOperand check_scale(const char* name, const fp8mm_scale& given, Elements elements, int64_t rows,
                         int64_t cols, Purpose purpose, bool is_output) {
  if (given.block_rows < 1 || given.block_cols < 1) {
    fail_invalid(name, " has blocks of (", given.block_rows, ", ", given.block_cols,
                 "), but both sizes must be positive; make it with fp8mm_row_scale or fp8mm_tensor_scale");
  }
  // Without columns, a block of a finite width would leave no scale for the bias-only result to read.
  const bool whole_rows = given.block_cols == FP8MM_WHOLE || (cols > 0 && given.block_cols >= cols);
  if (!whole_rows || (given.block_rows != 1 && given.block_rows < rows)) {
    fail_unsupported(name, " has blocks of (", given.block_rows, ", ", given.block_cols, ") over a [", rows,
                     ", ", cols, "] matrix, but a block must be a row or the whole tensor; use one of those");
  }
  const bool per_tensor = rows > 0 ? given.block_rows != 1 : is_output && given.block_rows == FP8MM_WHOLE;
  return {check_matrix(name, given.values, elements, per_tensor ? 1 : rows, 1, purpose), per_tensor};
}

Operand check_scratch(void* scratch, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(scratch);
  if (bytes > 0 && !scratch)
    fail_invalid("scratch is NULL, but scratch_bytes is ", bytes, "; set both or neither");
  if (bytes > kMaxSpan || bytes > UINTPTR_MAX - address) {
    fail_invalid("scratch_bytes is ", bytes, ", which reaches outside the address space; give the real size");
  }
  return {"scratch", {scratch, FP8MM_E4M3, 0, 1}, 1, static_cast<int64_t>(bytes), address, address + bytes};
}

}  // namespace fp8mm
